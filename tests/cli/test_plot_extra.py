import os


def test_plot_without_matplotlib_fails_before_the_study_and_names_the_extra(offline, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['matplotlib'] = None\n")
    env = {"PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])}
    refusal = offline.refusal("simulate", "routing", "--plot", "chart.svg", status=1, env=env)
    assert "pip install 'eventcloud[plot]'" in refusal
