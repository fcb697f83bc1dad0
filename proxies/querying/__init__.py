"""The machinery of the PutGet proxy: reading a graph's past, and SERVICE in other clouds."""
