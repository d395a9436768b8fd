"""A command replaces only what it wrote itself, unchanged since."""

import argparse

import pytest

import ciic
from captioner.errors import InputError
from captioner.storage.writing import write_text
from ciic.cli import COMMANDS
from ciic.storage.outputs import claim

WRITERS = {
    "a.json": "predict --model {run} --out",
    "a.csv": "evaluate --results {run}/results.json --references {captions} --per-image",
    "a.html": "report --results {run}/results.json --references {captions} --out",
    "b.html": "audit --model {run} {images}/test_00000.png --html",
    "a.jsonl": "inspect {captions} --out",
    "a.safetensors": "export --model {run} --out",
}
# These are refused before they load a model.
SLOW = {
    "b.json": "label --images {images} --classes dog --out",
    "b.csv": "verify --results {run}/results.json --images {images} --csv",
    "c.html": "verify --results {run}/results.json --images {images} --html",
    "a.zip": "submission --val {run}/results.json --test {run}/results.json --out",
    "a.txt": "gpu-check --device cpu --out",
}


@pytest.mark.parametrize("name", WRITERS | SLOW)
def test_a_changed_file_is_kept(cli, fitted, tmp_path, name):
    places = {"run": fitted.run, "captions": fitted.scenes.karpathy, "images": fitted.scenes.images}
    command = [*(WRITERS | SLOW)[name].format(**places).split(), out := tmp_path / name]
    if name in WRITERS:
        assert [cli(*command).status for _ in range(2)] == [0, 0]
    with out.open("ab") as file:
        file.write(b" ")
    mine, done = out.read_bytes(), cli(*command)
    assert (done.status, "--overwrite" in done.err, out.read_bytes()) == (2, True, mine)
    if name in WRITERS:
        assert (cli(*command, "--overwrite").status, out.read_bytes() != mine) == (0, True)


def test_every_command_that_writes_a_file_guards_it():
    unguarded = set()
    for name, module in COMMANDS.items():
        module.add_arguments(parser := argparse.ArgumentParser())
        options = {action.dest for action in parser._actions}
        if options & {"out", "html", "csv", "per_image"} and "overwrite" not in options:
            unguarded.add(name)
    # These go on with a store, a run or a review, by its own record.
    resuming = {"import-features", "fit", "extract", "study", "demo", "download", "review"}
    assert unguarded <= resuming


@pytest.mark.parametrize("keyword", ["kept", "rejected", "out", "html"])
def test_python_keeps_a_users_file_too(tmp_path, keyword):
    (mine := tmp_path / "mine.jsonl").write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        ciic.verify(tmp_path / "results.jsonl", tmp_path, **{keyword: mine})
    assert mine.read_text() == "mine"


def test_an_edit_during_the_work_is_kept(tmp_path):
    write_text(output := claim(path := tmp_path / "a.txt", overwrite=False), "ours")
    write_text(output, "ours again")
    path.write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        write_text(output, "ours at last")
    assert path.read_text() == "mine"
