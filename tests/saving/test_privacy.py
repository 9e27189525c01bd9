"""No option or attribute of a user's environment is in a file, and a resume still notices one."""

import shutil
import zipfile

import pytest
from helpers import DATA, keys
from private import SECRETS, Vault

import ifdd_jax as ifdd

OPTIONS = "--option password=made-up-secret --option margin=0.371913"
FLAGS = "--seeds 2 --threshold 5 --checkpoints 1 --eval-episodes 2 --max-features 50"
TRAIN = f"train gym:Plant-v0 {FLAGS} --max-candidates 50 --resume"


def leaking(folder):
    def contents(path):
        if path.suffix != ".npz":
            return path.read_bytes()
        with zipfile.ZipFile(path) as archive:
            return b"".join(map(archive.read, archive.namelist()))

    files = [path for path in folder.rglob("*") if path.is_file()]
    return [x.name for x in files if any(str(y).encode() in contents(x) for y in SECRETS.values())]


def test_a_jax_environments_attributes_stay_behind(tmp_path):
    def train(**changes):
        env, saving = Vault(**SECRETS | changes), {"save": tmp_path / "run.npz", "resume": True}
        return ifdd.train(env, ifdd.Agent(ifdd.IFDD(5.0)), keys(4), steps=1000, **saving)

    policy = train().policy()
    policy.save(tmp_path / "policy.npz")
    policy.export(tmp_path / "policy.py")
    assert not leaking(tmp_path) and train().steps == 1000
    with pytest.raises(ValueError, match="the environment, in password;") as caught:
        train(password="another")
    assert SECRETS["password"] not in str(caught.value)


@pytest.mark.slow
def test_the_commands_keep_no_option_and_ask_for_it_again(ifdd_command, tmp_path):
    assert ifdd_command(TRAIN, OPTIONS, "--steps 200 --out", tmp_path)[0] == 0
    status, _, err = ifdd_command("explain", tmp_path, "--check --option margin=1")
    assert status == 2 and "each --option" in err
    handed = "--save", tmp_path / "policy.npz", "--html", tmp_path / "page.html"
    assert ifdd_command("explain", tmp_path, "--check", OPTIONS, *handed)[0] == 0
    assert not leaking(tmp_path)


def test_a_file_of_format_3_resumes_as_strictly_and_is_clean_once_saved(ifdd_command, tmp_path):
    shutil.copy(DATA / "version3" / "private.npz", tmp_path / "run.npz")
    assert leaking(tmp_path) == ["run.npz"]
    ifdd.load(tmp_path).policy().save(tmp_path / "policy.npz")
    status, _, err = ifdd_command(TRAIN, OPTIONS + "9", "--steps 200 --out", tmp_path)
    assert status == 2 and "the environment, in options" in err
    assert ifdd_command(TRAIN, OPTIONS, "--steps 200 --out", tmp_path)[0] == 0
    assert not leaking(tmp_path)


def test_a_summary_of_format_3_still_rebuilds_its_environment(ifdd_command):
    status, out, _ = ifdd_command("explain", DATA / "version3" / "lake", "--check")
    assert status == 0 and "this policy" in out
