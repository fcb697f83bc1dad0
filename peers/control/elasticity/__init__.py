"""The role `elasticity`: how many peers to run, and the provisioners that start and stop them."""
