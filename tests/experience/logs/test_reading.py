import gymnasium
import numpy as np
import pandas
import pytest
from helpers import Shelf, keys

import ifdd_jax as ifdd
from ifdd_jax.experience.logs.reading import read
from ifdd_jax.experience.logs.roles import Reading

CLEAN = """episode,level,kind,action,reward,terminated
a,0.5,red,go,1.5,False
a,1.25,blue,None,-2,False
a,2.5,red,go,0.25,True
b,0.75,blue,go,3,False
b,1.5,red,None,0,False
"""
LINES = CLEAN.splitlines()


def log_of(text, folder, **options):
    (folder / "log.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read(folder / "log.csv", Reading(**options))


def contents(log):
    arrays = *log.states, *log.steps[1:5]
    return [x.tolist() for x in arrays], [v.edges or v.labels for v in log.problem.variables]


def test_the_last_row_of_an_episode_is_a_step_only_if_it_terminates(tmp_path):
    log = log_of(CLEAN, tmp_path)
    assert log.ahead[[0, 1, 3]].tolist() == [1, 2, 4] and log.problem.action_names == ("None", "go")
    assert log.steps.reward.tolist() == [1.5, -2, 0.25, 3]
    assert log.states.obs[:, 1].tolist() == [1, 0, 1, 0, 1]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("action,reward", " Action , REWARD"),
        CLEAN.replace("\nb", "\n\n,,,,,\nb"),
        "Our log, of May\n\n" + CLEAN,
        CLEAN.replace("False", "no").replace("True", "YES"),
        CLEAN.replace("False", "0").replace("True", "1"),
        CLEAN.replace("\n", ",\n"),
        "\n".join(LINES[i] for i in (0, 1, 4, 2, 5, 3)),
        f"```csv\n{CLEAN}```",
    ],
    ids=range(11),
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(text, tmp_path):
    assert contents(log_of(text, tmp_path)) == contents(log_of(CLEAN, tmp_path))


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (CLEAN.replace("-2", ""), "line 3 has nothing for 'reward'"),
        (CLEAN.replace("-2", "lots"), "line 3 has 'lots' for 'reward'"),
        (CLEAN.replace("blue,None", "blue,NA"), "line 3 has nothing for 'action'.*NA"),
        (CLEAN.replace("True", "maybe"), "line 4 has 'maybe'"),
        (CLEAN.replace("terminated", "done"), "true endings or time limits"),
        (CLEAN.replace("reward", "profit"), "--reward"),
        (CLEAN.replace("kind", "Level"), "two columns"),
        (CLEAN.replace(",", ";").replace("1.5;F", "1,500;F"), "decimals or thousands"),
        (CLEAN.encode("utf-16"), "--encoding"),
        (LINES[0], "no step"),
        (CLEAN.replace(",", ";").replace(".", ",").replace(";3;", ";3.000;"), "thousands"),
    ],
    ids=range(11),
)
def test_what_is_wrong_or_ambiguous_is_named(text, named, tmp_path):
    with pytest.raises(ValueError, match=named):
        log_of(text, tmp_path)


def test_a_label_that_is_typed_in_two_ways_is_pointed_out(tmp_path):
    assert log_of(CLEAN, tmp_path).notes == []
    assert "both 'Go.' and 'go'" in log_of(CLEAN.replace("go,3", "Go.,3"), tmp_path).notes[0]


def test_other_names_and_other_sources(tmp_path):
    expected = contents(log_of(CLEAN, tmp_path))
    frame = pandas.read_csv(tmp_path / "log.csv", keep_default_na=False)
    frame.to_parquet(tmp_path / "log.parquet")
    for source in (frame, frame.to_dict("list"), tmp_path / "log.parquet"):
        assert contents(read(source, Reading())) == expected
    renamed = frame.rename(columns={"reward": "profit"}).assign(clerk=list("xyzzy"))
    assert contents(read(renamed, Reading(reward="Profit", ignore=["clerk"]))) == expected


def test_a_recorded_log_has_its_legal_actions_and_counters_are_left_out():
    frame = ifdd.record(Shelf(), key=keys(1), steps=205)
    assert len(frame) == 205 and frame["truncated"].sum() == 21
    stamps = pandas.date_range("2020", periods=205, freq="min")
    log = read(frame.assign(n=range(205), when=stamps.astype(str)), Reading())
    assert [v.name for v in log.problem.variables] == [v.name for v in Shelf.variables]
    assert [note.split()[0] for note in log.notes] == ["'n'", "'when'"]
    np.testing.assert_array_equal(
        log.steps.state.legal[:, 1], frame["stock"][~frame["truncated"]] < 9
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("data_format", ["hdf5", "parquet"])
def test_a_minari_dataset_has_one_more_observation(data_format, tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episodes = [
        EpisodeBuffer(
            i, None, None, [0, 1, 2], [1, 0], [0.5, 2.0], [False, ends], [False, not ends], {}
        )
        for i, ends in enumerate([True, False])
    ]
    spaces = {f"{name}_space": gymnasium.spaces.Discrete(3) for name in ("observation", "action")}
    dataset = minari.create_dataset_from_buffers(
        "small-v0", episodes, data_format=data_format, **spaces
    )
    for source in (dataset, tmp_path / "small-v0", "minari:small-v0"):
        log = read(source, Reading())
        assert log.states.obs.ravel().tolist() == [0, 1, 0, 1, 2]
        assert log.steps.terminated.tolist() == [False, True, False, False]
