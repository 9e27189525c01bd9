import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from helpers import ROOT

import ifdd_jax as ifdd


@pytest.mark.slow
def test_a_wheel_has_every_module_and_runs_beside_the_users_own_folders(tmp_path):
    source, site, work = tmp_path / "source", tmp_path / "site", tmp_path / "work"
    for name in ("ifdd_jax", "envs", "experiments"):
        shutil.copytree(ROOT / name, source / name, symlinks=True)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation"], cwd=source, check=True)
    with zipfile.ZipFile(next((source / "dist").glob("*.whl"))) as wheel:
        wheel.extractall(site)
    assert {path.name for path in site.iterdir()} == {
        "ifdd_jax",
        f"ifdd_jax-{ifdd.__version__}.dist-info",
    }
    for folder, installed in [("ifdd_jax", ""), ("envs", "envs"), ("experiments", "experiments")]:
        for module in (source / folder).rglob("*.py"):
            assert (site / "ifdd_jax" / installed / module.relative_to(source / folder)).exists()

    assert (site / "ifdd_jax/report/templates/page.html").exists()
    for name in ("envs", "experiments"):
        (work / name).mkdir(parents=True)
        (work / name / "__init__.py").write_text("raise SystemExit('the wrong package')")
    script = (
        "import ifdd_jax.experiments.cli as cli; print(cli.__file__); "
        "raise SystemExit(cli.main('train surveillance --steps 1000 --seeds 2'.split()))"
    )
    environment = os.environ | {"PYTHONPATH": str(site)}
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd=work, env=environment, text=True
    )
    assert printed.startswith(str(site)) and list(work.glob("runs/*/summary.json"))
