"""The `train` command, on tiny models and ray-cast spheres."""

import json
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support.fault_injection import iter_killed_runs, mount_small_tmpfs, read_file_contents
from support.synthetic import compute_angle_degrees, render_sphere_sample, write_sphere_dataset

from transnormal2_core import load_predictor
from transnormal2_core.dataset import storage
from transnormal2_core.errors import UserError
from transnormal2_core.model_store import catalog
from transnormal2_core.networks import checkpoints, dino
from transnormal2_core.readers import Entry, open_dataset
from transnormal2_core.training import batches, replay
from transnormal2_core.training.config import load_train_config
from transnormal2_core.training.data import TrainingData
from transnormal2_core.training.state import STATE_FILE_NAME, TrainingState
from transnormal2_core.training.trainer import Trainer

STORED_V1 = Path(__file__).parents[1] / "stored/v1"
TINY_SETTINGS = {
    "steps": 2,
    "sizes": [42, 56],
    "grm_sizes": [56],
    "working_size": 56,
    "learning_rate": 3e-3,
    "warmup": 2,
    "validate_every": 6,
    "validation_images": 2,
    "save_every": 2,
    "loaders": 0,
    "export": False,
}
TWO_STAGES = {"steps": 12, "grm_steps": 6}


@pytest.fixture
def make_arguments(sphere_dataset, tiny_dino, tmp_path):
    """Return a function that builds the arguments of a run into `tmp_path / name`. Keywords are config keys."""

    def make_train_arguments(name, *extra_arguments, model=tiny_dino, data=sphere_dataset, **settings):
        lines = []
        for key, value in (TINY_SETTINGS | settings).items():
            items = {f"{key}.{subkey}": item for subkey, item in value.items()} if type(value) is dict else {key: value}
            lines += [f"{dotted_key} = {json.dumps(item)}" for dotted_key, item in items.items()]
        config_path = tmp_path / f"{name}.toml"
        config_path.write_text("\n".join(lines))
        arguments = ["train", "--data", data, "--out", tmp_path / name, "--model", model, "--config", config_path]
        return [str(argument) for argument in (*arguments, "--device", "cpu", *extra_arguments)]

    return make_train_arguments


@pytest.fixture
def run_train(cli, make_arguments):
    """Return a function that runs `train`, checks its exit status, and returns its output."""

    def run_train_command(name, *extra_arguments, expected_status=0, **settings):
        status, output = cli(*make_arguments(name, *extra_arguments, **settings))
        assert status == expected_status, output
        return output

    return run_train_command


def read_state_tensors(directory):
    return load_file(directory / STATE_FILE_NAME)


def read_weights(directory):
    return (directory / "lite.safetensors").read_bytes()


def read_json(path):
    return json.loads(path.read_text())


def interrupt_at_step(monkeypatch, step):
    run_step = Trainer._run_step

    def run_step_or_fail(trainer, *arguments):
        if trainer.state.step == step:
            raise OSError("Interrupted")
        return run_step(trainer, *arguments)

    monkeypatch.setattr(Trainer, "_run_step", run_step_or_fail)


def test_bf16_attention_matches_torch():
    heads = torch.randn(3, 2, 6, 50, 64, generator=torch.Generator().manual_seed(0)).bfloat16()
    expected = torch.nn.functional.scaled_dot_product_attention(*heads.float())
    assert (dino.compute_attention(*heads) - expected).abs().mean() < 0.01 * expected.abs().mean()


def test_state_without_newer_setting_loads_but_changed_setting_is_refused(tmp_path):
    weight = torch.nn.Parameter(torch.zeros(1))
    TrainingState({"augment": {"flip": 0.5}}, step=7).save(tmp_path, {"weight": weight}, torch.optim.SGD([weight]))
    assert TrainingState.load_or_create(tmp_path, {"augment": {"flip": 0.5, "roll": 0}}).step == 7
    with pytest.raises(UserError, match=r"differs in: augment.flip \(was 0.5, is 0\)"):
        TrainingState.load_or_create(tmp_path, {"augment": {"flip": 0, "roll": 0}})


def test_stored_state_of_version_0_3_0_resumes(cli, tmp_path):
    """That release wrote tests/stored/v1/run at step 2 of 4, with the config below and tests/stored/v1/lite bundled."""
    directory = shutil.copytree(STORED_V1 / "lite", tmp_path / "run")
    shutil.copytree(STORED_V1 / "run", directory, dirs_exist_ok=True)
    config_path = tmp_path / "config.toml"
    config_path.write_text(
        "steps = 0\ngrm_steps = 4\ngrm_sizes = [42]\nwarmup = 1\nloaders = 0\nprecision = 'fp32'\nexport = false"
    )
    arguments = ["--data", STORED_V1 / "dataset", "--base-model", STORED_V1 / "backbone", "--config", config_path]
    status, output = cli("train", "--out", directory, "--device", "cpu", *arguments)
    assert status == 0, output
    assert "from step 2." in output
    assert [entry["step"] for entry in read_json(directory / "history.json")] == [0, 4]
    stored = read_state_tensors(STORED_V1 / "run")
    resumed = read_state_tensors(directory)
    assert resumed.keys() == stored.keys()
    assert resumed["grm.alpha_head.bias:step"] == stored["grm.alpha_head.bias:step"] + 2


def test_datasets_mix_by_weight_and_held_out_scenes_are_never_drawn(sphere_dataset, tmp_path):
    config = load_train_config(True, None, {"weights": [1, 3]})
    data = TrainingData.from_paths([sphere_dataset, write_sphere_dataset(tmp_path, scene_count=40)], config)
    dataset_indices = [keys[0][0] for keys in batches.plan_batches(data, config, 2000)]
    assert np.mean(dataset_indices) == pytest.approx(0.75, abs=0.03)
    training_scenes = {entry.scene for entries in data.train for entry in entries}
    held_out = [*data.validation, *open_dataset(tmp_path, "test").entries]
    assert len(held_out) > 4
    assert not training_scenes & {entry.scene for entry in held_out}


def test_killed_run_resumes_to_identical_weights(run_train, make_arguments, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    reference = tmp_path / "reference"
    killed = tmp_path / "killed"
    run_train("reference", **TWO_STAGES)
    steps = [0]
    for _ in iter_killed_runs(make_arguments("killed", **TWO_STAGES), killed, max_change_count=16):
        steps.append(TrainingState.load_or_create(killed, {}).step)
        if (killed / "config.json").exists():
            load_predictor(killed, device="cpu")
    assert len(set(steps)) > 4
    assert f"from step {steps[-1]}." in run_train("killed", loaders=1, **TWO_STAGES)
    assert not list(killed.glob(".partial*"))
    for name in ("lite.safetensors", "history.json"):
        assert (killed / name).read_bytes() == (reference / name).read_bytes()
    torch.testing.assert_close(read_state_tensors(killed), read_state_tensors(reference), rtol=0, atol=0)
    assert "differs in: steps" in run_train("reference", "--steps", 13, expected_status=1, **TWO_STAGES)
    tags = EventAccumulator(str(reference / "tensorboard")).Reload().Tags()
    assert {"train/angular", "validation/transparent"} <= set(tags["scalars"])
    assert tags["images"]


def test_run_resumes_after_bundled_model_has_changed(run_train, tmp_path, monkeypatch):
    for name, block_count in (("earlier", 2), ("later", 1)):
        run_train(name, steps=1, grm={"num_blocks": block_count})
        shutil.copytree(tmp_path / name, tmp_path / f"{name}-weights/lite")
    settings = {"model": "lite", "steps": 0, "grm_steps": 6}
    monkeypatch.setattr(catalog, "WEIGHTS_DIRECTORY", tmp_path / "earlier-weights")
    run_train("reference", **settings)
    with monkeypatch.context() as patch:
        interrupt_at_step(patch, 4)
        run_train("resumed", expected_status=1, **settings)
    monkeypatch.setattr(catalog, "WEIGHTS_DIRECTORY", tmp_path / "later-weights")
    assert "from step 4." in run_train("resumed", **settings)
    assert read_weights(tmp_path / "resumed") == read_weights(tmp_path / "reference")


def test_full_disk_keeps_last_state_and_run_completes_afterwards(run_train, tmp_path):
    run_train("reference", **TWO_STAGES)
    expected = read_weights(tmp_path / "reference")
    # The model and the first stage's state fit once, and not twice.
    with mount_small_tmpfs(tmp_path / "disk", 7 * len(expected)) as enlarge_disk:
        assert "No space left" in run_train("disk", expected_status=1, **TWO_STAGES)
        assert TrainingState.load_or_create(tmp_path / "disk", {}).step == 2
        enlarge_disk()
        run_train("disk", **TWO_STAGES)
        assert read_weights(tmp_path / "disk") == expected


def test_two_processes_match_one_process_with_accumulation(run_train, make_arguments, tmp_path):
    """It starts from trained weights, so that replay is included."""
    base_arguments = ["--base-model", STORED_V1 / "backbone"]
    settings = {"steps": 3, "model": STORED_V1 / "lite"}
    run_train("one", *base_arguments, accumulate=2, gradient_checkpointing=True, **settings)
    arguments = make_arguments("two", *base_arguments, **settings)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = [*launcher, f"--master-port={port}", "-m", "transnormal2_core.cli", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert process.returncode == 0, process.stderr
    assert "2 process(es)" in process.stderr
    expected = read_state_tensors(tmp_path / "one")
    actual = read_state_tensors(tmp_path / "two")
    assert max((actual[name] - expected[name]).abs().max() for name in expected if name.endswith(":exp_avg")) < 1e-4


def test_cache_reads_each_sample_once_and_changes_no_weight(run_train, tmp_path, monkeypatch):
    settings = {"steps": 4, "grm_steps": 1, "batch_size": 8}
    run_train("uncached", **settings)
    calls = []
    pack_sample = batches.pack_sample
    monkeypatch.setattr(batches, "pack_sample", lambda *arguments: calls.append(1) or pack_sample(*arguments))
    output = run_train("cached", cache=True, **settings)
    assert f": {len(calls)} samples" in output
    assert read_weights(tmp_path / "cached") == read_weights(tmp_path / "uncached")


def test_max_minutes_ends_predictor_stage_and_grm_still_trains(run_train, tmp_path):
    run_train("timed", steps=100_000, grm_steps=6, max_minutes=0.01)
    history = read_json(tmp_path / "timed/history.json")
    assert 0 < max(entry["step"] for entry in history if entry["stage"] == "predictor") < 1000
    assert (history[-1]["stage"], history[-1]["step"]) == ("grm", 100_006)


def test_checkpoint_of_version_0_3_0_trains_with_its_own_decoder(run_train, tmp_path):
    run_train("tuned", "--base-model", STORED_V1 / "backbone", model=STORED_V1 / "lite")
    expected_names = load_file(STORED_V1 / "lite/lite.safetensors").keys()
    assert load_file(tmp_path / "tuned/lite.safetensors").keys() == expected_names
    assert load_predictor(tmp_path / "tuned", device="cpu")(np.zeros((20, 20, 3))).boundary is None


def test_checkpoint_without_state_is_replaced_only_with_overwrite(run_train, tmp_path):
    directory = tmp_path / "finished"
    run_train("finished")
    (directory / STATE_FILE_NAME).unlink()
    original_files = read_file_contents(directory, "*.*")
    assert "--overwrite" in run_train("finished", seed=1, expected_status=1)
    assert read_file_contents(directory, "*.*") == original_files
    run_train("finished", "--overwrite", seed=1)
    assert read_weights(directory) != original_files["lite.safetensors"]


def test_first_validation_and_checkpoint_keep_original_working_size(run_train, tmp_path):
    run_train("start")
    run_train("smaller", model=tmp_path / "start", learning_rate=0, working_size=28)
    expected_error = [entry for entry in read_json(tmp_path / "start/history.json") if entry["best"]][-1]["all"]
    history = read_json(tmp_path / "smaller/history.json")
    assert history[0]["all"] == pytest.approx(expected_error, abs=0.01)
    assert history[-1]["all"] != pytest.approx(history[0]["all"], abs=0.01)
    assert read_json(tmp_path / "smaller/config.json")["working_size"] == (28 if history[-1]["best"] else 56)


def test_evaluate_excludes_scenes_that_model_or_its_parent_trained_on(cli, run_train, tmp_path):
    run_train("parent", steps=1)
    other_dataset = write_sphere_dataset(tmp_path / "other", scene_count=3, seed=5)
    run_train("child", steps=1, model=tmp_path / "parent", data=other_dataset)
    records = read_json(tmp_path / "child/config.json")["trained_on"]
    assert [record["recipe"]["seed"] for record in records] == [0, 5]
    options = ["--model", tmp_path / "child", "--device", "cpu"]
    # Its scenes 0 to 11 are those of the parent's dataset.
    larger_dataset = write_sphere_dataset(tmp_path / "larger", scene_count=14, width=32, height=24)
    status, output = cli("evaluate", larger_dataset, *options, "--json", tmp_path / "scores.json")
    assert status == 0
    assert "11 image(s) of scenes that a model trained on are left out" in output
    scenes = [image["name"][:12] for image in read_json(tmp_path / "scores.json")["images"]]
    assert scenes == ["scene_000008", "scene_000012", "scene_000013"]
    assert "trained on every scene" in cli("evaluate", other_dataset / "scene_000000", *options)[1]
    assert "3 image(s), generated" in cli("evaluate", other_dataset, *options, "--split", "train")[1]


def test_checkpoints_and_reports_contain_no_home_directory(
    cli, run_train, sphere_dataset, tiny_dino, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))  # Its name on Windows.
    base_model = shutil.copytree(tiny_dino, tmp_path / "base")
    for _ in range(2):
        run_train("shared", steps=1, grm_steps=1, model=base_model)
    options = ["--model", tmp_path / "shared", "--device", "cpu", "--report", tmp_path / "shared/report"]
    assert cli("evaluate", sphere_dataset, *options)[0] == 0
    for path in filter(Path.is_file, (tmp_path / "shared").rglob("*")):
        assert str(tmp_path).encode() not in path.read_bytes(), path


def test_nan_stops_run_and_keeps_last_good_weights(run_train, tmp_path):
    assert "NaN" in run_train("diverged", steps=12, learning_rate=1e6, expected_status=1)
    assert np.isfinite(load_predictor(tmp_path / "diverged")(np.zeros((20, 20, 3))).normal).all()


def test_weights_file_has_default_permissions(tmp_path):
    (tmp_path / "reference").touch()
    checkpoints.write_tensor_files({tmp_path / "weights.safetensors": {"one": torch.ones(1)}})
    assert (tmp_path / "weights.safetensors").stat().st_mode == (tmp_path / "reference").stat().st_mode


def test_output_directory_with_unrelated_files_is_refused(run_train, tmp_path):
    (tmp_path / "unrelated").mkdir()
    (tmp_path / "unrelated/config.json").write_text("{}")
    assert "already holds files" in run_train("unrelated", expected_status=1)


def test_replay_reduces_change_on_general_images(run_train, tmp_path):
    settings = {"model": STORED_V1 / "lite", "steps": 15, "validate_every": 15, "working_size": 42, "sizes": [42]}
    base_model = str(STORED_V1 / "backbone")
    images = sorted(replay.IMAGE_DIRECTORY.glob("*.webp"))[:4]

    def predict_normals(model):
        predictor = load_predictor(model, base_model=base_model, device="cpu")
        return np.concatenate([predictor(image).normal.reshape(-1, 3) for image in images])

    original = predict_normals(STORED_V1 / "lite")
    changes = {}
    for name, overrides in {"default": {}, "without": {"replay_batch_size": 0}}.items():
        run_train(name, "--base-model", base_model, **settings, **overrides)
        changes[name] = compute_angle_degrees(predict_normals(tmp_path / name), original).mean()
    assert 0 < changes["default"] < 0.7 * changes["without"]


def test_replay_resumes_against_original_weights_after_they_were_replaced(run_train, tmp_path, monkeypatch):
    run_train("start")
    settings = {"model": tmp_path / "start", "steps": 4, "validate_every": 2}
    expected_report = run_train("reference", **settings).partition("The best weights")[0]
    with monkeypatch.context() as patch:
        interrupt_at_step(patch, 3)
        run_train("resumed", expected_status=1, **settings)
    run_train("start", "--overwrite", seed=1)
    assert run_train("resumed", **settings).startswith(expected_report)
    expected = read_state_tensors(tmp_path / "reference")
    torch.testing.assert_close(read_state_tensors(tmp_path / "resumed"), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("stored_keys", "expected"),
    [(None, (900, 1, 1)), (["steps", "replay_batch_size"], (300, 1, 0)), (["steps"], (300, 0, 0))],
    ids=["new run", "release 0.5.0", "release 0.3.0"],
)
def test_resumed_fine_tuning_keeps_the_defaults_that_it_began_with(stored_keys, expected):
    config = load_train_config(True, is_fine_tuning=True, stored_keys=stored_keys)
    assert (config.steps, config.replay_batch_size, config.replay_min_zoom) == expected


def test_replay_blend_saves_a_mean_of_the_starting_and_the_trained_weights(run_train, tmp_path):
    run_train("start")
    run_train("tuned", model=tmp_path / "start", steps=6, validate_every=6, grm_steps=0, replay_blend=0.25)
    assert read_json(tmp_path / "tuned/history.json")[-1]["best"]
    start, saved = (load_file(tmp_path / name / "lite.safetensors") for name in ("start", "tuned"))
    state = read_state_tensors(tmp_path / "tuned")
    names = [name for name in saved if f"{name}:value" in state]
    trained = torch.cat([state[f"{name}:value"].flatten() for name in names])
    start, saved = (torch.cat([weights[name].float().flatten() for name in names]) for weights in (start, saved))
    assert (saved - start) @ (trained - start) / (trained - start).square().sum() == pytest.approx(0.75, abs=0.01)


def test_replay_from_base_model_is_refused(run_train):
    assert "needs a trained --model" in run_train("new", replay_batch_size=1, expected_status=1)


def test_report_starts_from_given_model_with_its_grm(run_train, tmp_path):
    dataset = write_sphere_dataset(tmp_path / "data", scene_count=1, view_count=1)
    model_arguments = ["--base-model", STORED_V1 / "backbone"]
    output = run_train("tuned", *model_arguments, model=STORED_V1 / "lite", data=dataset, grm_steps=1)
    sample = open_dataset(dataset).entries[0].read()
    normal = load_predictor(STORED_V1 / "lite", base_model=str(model_arguments[1]), device="cpu")(sample.rgb).normal
    expected = compute_angle_degrees(normal, sample.normal)[sample.transparent].mean()
    assert float(re.search(r"^glass +(\S+)", output, re.MULTILINE)[1]) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(("scene_count", "view_count", "expected_count"), [(1, 200, 30), (50, 4, 30), (1, 40, 6)])
def test_fine_tuning_holds_out_enough_validation_images(scene_count, view_count, expected_count, monkeypatch):
    entries = [
        Entry(Path(f"{scene}/{view}"), None, str(scene), storage.assign_split(scene, 0.05, 0.05))
        for scene, view in np.ndindex(scene_count, view_count)
    ]
    monkeypatch.setattr("transnormal2_core.training.data.open_dataset", lambda path: SimpleNamespace(entries=entries))
    config = load_train_config(True, None, {"validation_fraction": 0.16}, is_fine_tuning=True)
    data = TrainingData.from_paths([Path()], config)
    assert len(set(data.validation)) == expected_count
    assert not set(data.train[0]) & set(data.validation)
    assert all(entry.split != "test" for entry in data.train[0] + data.validation)
    if scene_count > 1:
        assert not {entry.scene for entry in data.train[0]} & {entry.scene for entry in data.validation}


FLUX_CONFIG = """
steps = 200
grm_steps = 4
sizes = [32]
grm_sizes = [32]
learning_rate = 1e-2
batch_size = 4
accumulate = 1
warmup = 5
decay = 0.5
loaders = 0
gradient_checkpointing = false
[lora]
rank = 16
[losses]
consistency = 0
[grm]
hidden_channels = 8
edge_channels = 4
num_blocks = 1
"""


def fit_vae(directory, rng):
    """Train the random VAE in `directory` to reconstruct images and normal maps, as the real one already does."""
    import diffusers

    vae = diffusers.AutoencoderKLFlux2.from_pretrained(directory)
    optimizer = torch.optim.Adam(vae.parameters(), 4e-3)
    for _ in range(250):
        samples = [render_sphere_sample(rng, 32, 32) for _ in range(2)]
        arrays = [array for rgb, labels in samples for array in (rgb / 127.5 - 1, labels.normal * (-1, 1, 1))]
        maps = torch.from_numpy(np.array(arrays, np.float32)).permute(0, 3, 1, 2).contiguous()
        optimizer.zero_grad()
        (vae(maps).sample - maps).square().mean().backward()
        optimizer.step()
    vae.save_pretrained(directory)


def test_flux_training_beats_constant_normal_and_writes_release_format(cli, tiny_flux, tmp_path):
    original_base, release = tiny_flux
    base_model = shutil.copytree(original_base, tmp_path / "base")
    rng = np.random.default_rng(0)
    fit_vae(base_model / "vae", rng)
    dataset = write_sphere_dataset(tmp_path / "data", scene_count=40, width=32, height=32)
    checkpoint = tmp_path / "model"
    config_path = tmp_path / "flux.toml"
    config_path.write_text(FLUX_CONFIG)
    assert cli("train", "--data", dataset, "--out", checkpoint, "--model", base_model, "--config", config_path)[0] == 0

    samples = [render_sphere_sample(rng, 32, 32) for _ in range(10)]
    predictor = load_predictor(checkpoint, domain="transparent")
    ground_truth = np.concatenate([labels.normal[labels.transparent] for _, labels in samples])
    predicted = np.concatenate([predictor(rgb).normal[labels.transparent] for rgb, labels in samples])
    constant_error = min(compute_angle_degrees(normal, ground_truth).mean() for normal in ground_truth[::5])
    assert compute_angle_degrees(predicted, ground_truth).mean() < 0.6 * constant_error

    for name in ("lora_core_predictor.safetensors", "lcm_normal.safetensors"):
        assert load_file(checkpoint / name).keys() == load_file(release / name).keys()
    for section in ("grm", "lora"):
        expected_keys = read_json(release / "config.json")[section].keys()
        assert read_json(checkpoint / "config.json")[section].keys() == expected_keys


def test_training_from_release_starts_at_its_predictions(run_train, tiny_flux, tmp_path):
    base_model, release = tiny_flux
    settings = {"steps": 1, "grm_steps": 0, "learning_rate": 0, "sizes": [32], "accumulate": 1}
    run_train("continued", "--base-model", base_model, model=release, **settings)
    image = render_sphere_sample(np.random.default_rng(0), 32, 32)[0]
    expected = load_predictor(release, base_model=str(base_model))(image).normal
    assert np.array_equal(load_predictor(tmp_path / "continued")(image).normal, expected)
    run_train("bf16", model=tmp_path / "continued", precision="bf16", **settings)
