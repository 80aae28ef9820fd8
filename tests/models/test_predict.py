"""The `predict` command and the model `lite`."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support.predictors import ColorPredictor
from support.synthetic import compute_angle_degrees, render_sphere_sample

from transnormal2_core import load_predictor
from transnormal2_core.batch import inputs
from transnormal2_core.errors import UserError
from transnormal2_core.imaging import image_io
from transnormal2_core.model_store import hub
from transnormal2_core.networks import dino
from transnormal2_core.predictors import loading
from transnormal2_core.runtime.files import hash_file
from transnormal2_core.runtime.locking import lock_directory

RGB = render_sphere_sample(np.random.default_rng(0), 50, 40)[0]


@pytest.fixture(scope="module")
def lite():
    return load_predictor("lite", device="cpu")


@pytest.fixture
def run_predict(cli, monkeypatch):
    """A function that runs `predict` with a `ColorPredictor`, for tests of file handling."""
    monkeypatch.setattr(loading, "create_predictor", ColorPredictor)
    return lambda *arguments: cli("predict", *arguments)


def write_images(root, *names):
    for index, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.roll(RGB, 7 * index, axis=1)).save(root / name)


def list_files(root):
    return sorted(file.relative_to(root).as_posix() for file in root.rglob("[!.]*") if file.is_file())


def test_predict_mirrors_directories_skips_other_files_and_separates_equal_stems(run_predict, tmp_path):
    write_images(tmp_path, "a.jpg", "a.PNG", "sub dir/\u00e9.v2.webp")
    (tmp_path / "._a.png").write_text("junk")
    (tmp_path / "Thumbs.db").write_text("junk")
    for _ in range(2):
        assert run_predict(tmp_path, "--out", tmp_path / "out")[0] == 0
        assert list_files(tmp_path / "out") == ["a.PNG_normal.png", "a.jpg_normal.png", "sub dir/\u00e9.v2_normal.png"]
    assert run_predict(tmp_path, "--out", tmp_path / "second")[0] == 0
    assert list_files(tmp_path / "second") == list_files(tmp_path / "out")


def test_predict_qualifies_equal_names_with_their_directory(run_predict, tmp_path):
    write_images(tmp_path, "left/0.png", "right/0.png")
    assert run_predict(tmp_path / "left", tmp_path / "right/0.png", "--out", tmp_path / "out")[0] == 0
    assert list_files(tmp_path / "out") == ["left/0_normal.png", "right/0_normal.png"]


def test_predict_reports_damaged_image_and_writes_the_others(run_predict, tmp_path):
    write_images(tmp_path, "a.png", "c.png")
    (tmp_path / "b.png").write_text("junk")
    status, output = run_predict(tmp_path, "--out", tmp_path / "out")
    assert (status, list_files(tmp_path / "out")) == (1, ["a_normal.png", "c_normal.png"])
    assert "b.png is damaged" in output


def test_predict_replaces_unrecorded_file_only_with_overwrite(run_predict, tmp_path):
    write_images(tmp_path, "a.png", "out/a_normal.png")
    original_content = (tmp_path / "out/a_normal.png").read_bytes()
    assert run_predict(tmp_path / "a.png", "--out", tmp_path / "out")[0] == 1
    assert (tmp_path / "out/a_normal.png").read_bytes() == original_content
    assert run_predict(tmp_path / "a.png", "--out", tmp_path / "out", "--overwrite")[0] == 0


def test_predict_replaces_output_of_another_image_only_with_overwrite(run_predict, tmp_path):
    write_images(tmp_path, "monday/IMG_1.jpg", "tuesday/IMG_1.jpg")
    output_path = tmp_path / "out/IMG_1_normal.png"
    assert run_predict(tmp_path / "monday", "--out", tmp_path / "out")[0] == 0
    expected = output_path.read_bytes()
    (tmp_path / "monday").rename(tmp_path / "moved")
    assert run_predict(tmp_path / "moved", "--out", tmp_path / "out")[0] == 0
    (tmp_path / "tuesday").rename(tmp_path / "monday")
    status, output = run_predict(tmp_path / "monday", "--out", tmp_path / "out")
    assert (status, "--overwrite" in output, output_path.read_bytes()) == (1, True, expected)
    assert run_predict(tmp_path / "monday", "--out", tmp_path / "out", "--overwrite")[0] == 0
    assert output_path.read_bytes() != expected


def test_predict_hashes_each_image_once(run_predict, tmp_path, monkeypatch):
    write_images(tmp_path, "a.png", "b.png")
    arguments = [tmp_path, "--out", tmp_path / "out", "--format", "png,exr,npy"]
    assert run_predict(*arguments)[0] == 0
    hashed_names = []
    monkeypatch.setattr(inputs, "hash_file", lambda path: hashed_names.append(path.name) or hash_file(path))
    assert run_predict(*arguments)[0] == 0
    assert hashed_names == ["a.png", "b.png"]


def test_predict_with_flux_gives_same_normals_batched_and_singly(cli, tiny_flux, tmp_path, monkeypatch):
    predictor = load_predictor(tiny_flux[1], base_model=str(tiny_flux[0]))
    predictor.max_batch_pixels = 5000
    monkeypatch.setattr(loading, "create_predictor", lambda _: predictor)
    write_images(tmp_path, "a.png", "b.png")
    assert cli("predict", tmp_path, "--out", tmp_path / "out", "--format", "npy")[0] == 0
    for stem in "ab":
        expected = predictor(tmp_path / f"{stem}.png").normal
        assert compute_angle_degrees(np.load(tmp_path / f"out/{stem}_normal.npy"), expected).mean() < 0.1


def test_predict_reports_unsupported_format_and_writes_the_others(run_predict, tmp_path):
    write_images(tmp_path, "a.jpg", "b.avif", "c.jfif")
    (tmp_path / "a.CR3").write_text("raw")
    for _ in range(2):
        status, output = run_predict(tmp_path, "--out", tmp_path / "out")
        assert (status, "a.CR3 was skipped" in output) == (1, True)
        assert list_files(tmp_path / "out") == ["a_normal.png", "b_normal.png", "c_normal.png"]


def test_commands_refuse_locked_output_directory(cli, sphere_dataset, tmp_path):
    commands = [["predict", sphere_dataset], ["pack", sphere_dataset], ["train", "--data", sphere_dataset]]
    with lock_directory(tmp_path):
        for command in commands:
            status, output = cli(*command, "--out", tmp_path)
            assert (status, "Another run is writing" in output) == (1, True)
    assert not list_files(tmp_path)


@pytest.mark.parametrize(
    ("name", "convert"),
    [
        ("view_0000.rgb_normal.exr", lambda normal: normal / 2 + 0.5),
        ("view_0000.rgb_normal.npy", lambda normal: normal / 2 + 0.5),
        ("view_0000.rgb_normal.npy", lambda normal: 5 * normal[None]),
        ("normals_npy/view_0000.rgb_normals.npy", lambda normal: normal.transpose(2, 0, 1)),
    ],
)
def test_evaluate_scores_zero_for_exact_predictions_in_other_layouts(cli, sphere_dataset, tmp_path, name, convert):
    scene = shutil.copytree(
        sphere_dataset / "scene_000000", tmp_path / "scene", ignore=shutil.ignore_patterns("view_0001*")
    )
    values = convert(image_io.read_image(scene / "view_0000.normal.exr"))
    (path := tmp_path / "saved" / name).parent.mkdir(parents=True)
    (np.save if path.suffix == ".npy" else image_io.write_image)(path, values)
    assert cli("evaluate", scene, "--predictions", tmp_path / "saved", "--json", tmp_path / "scores.json")[0] == 0
    assert json.loads((tmp_path / "scores.json").read_text())["regions"]["all"]["mean"] < 0.05


def test_read_normals_treats_non_negative_unit_vectors_as_signed(tmp_path):
    wall = np.tile(np.float32([0, 0.6, 0.8]), (4, 5, 1))
    image_io.write_image(tmp_path / "wall.exr", wall)
    assert image_io.read_normals(tmp_path / "wall.exr") == pytest.approx(wall)


def test_predict_does_not_use_image_as_its_own_mask(run_predict, tmp_path):
    write_images(tmp_path, "a.png")
    status, output = run_predict(tmp_path, "--out", tmp_path / "out", "--mask", tmp_path)
    assert status == 1
    assert "has no mask for 'a'" in output


def test_predict_writes_requested_formats_and_axes(run_predict, tmp_path):
    write_images(tmp_path, "a.png")
    run_predict(tmp_path / "a.png", "--out", tmp_path / "gl", "--format", "npy")
    run_predict(tmp_path / "a.png", "--out", tmp_path / "cv", "--format", "PNG, exr", "--axes", "opencv")
    flipped = np.load(tmp_path / "gl/a_normal.npy") * (1, -1, -1)
    assert image_io.read_image(tmp_path / "cv/a_normal.exr") == pytest.approx(flipped)
    assert np.array(Image.open(tmp_path / "cv/a_normal.png")) == pytest.approx((flipped + 1) * 127.5, abs=0.51)


def test_evaluate_accepts_predict_output_for_generated_scene(run_predict, cli, sphere_dataset, tmp_path):
    scene = shutil.copytree(sphere_dataset / "scene_000000", tmp_path / "scene_000000")
    assert run_predict(scene, "--out", tmp_path / "out", "--mask", scene)[0] == 0
    assert list_files(tmp_path / "out") == ["view_0000.rgb_normal.png", "view_0001.rgb_normal.png"]
    assert cli("evaluate", scene, "--predictions", tmp_path / "out")[0] == 0
    assert "was given the true transparent mask" in cli("evaluate", scene, "--true-mask")[1]


def test_lite_accepts_arrays_and_pillow_images_of_any_shape(lite):
    expected = lite(RGB)
    assert np.linalg.norm(expected.normal, axis=2) == pytest.approx(1, abs=1e-5)
    for name in ("transparent", "boundary", "relative_depth", "expected_error"):
        assert getattr(expected, name).shape == (40, 50)
    assert np.median(expected.relative_depth) == pytest.approx(1, abs=1e-4)
    assert np.array_equal(lite(Image.fromarray(RGB)), expected.normal)
    assert lite(np.zeros((1, 3000), np.uint16)).normal.shape == (1, 3000, 3)
    with pytest.raises(UserError, match="floats from 0 to 1"):
        lite(RGB.astype(float))


def test_dino_encoder_with_lora_matches_transformers_and_peft():
    import peft
    import transformers

    model_directory = hub.fetch_files("facebook/dinov2-small", ("config.json", "model.safetensors"))
    encoder = dino.DinoEncoder(model_directory, {"rank": 4, "alpha": 6})
    for parameter in encoder.parameters():
        torch.nn.init.normal_(parameter, std=0.02)
    reference = peft.inject_adapter_in_model(
        peft.LoraConfig(r=4, lora_alpha=6, target_modules=r".*(_proj|fc[12])"),
        transformers.Dinov2Model.from_pretrained(model_directory),
    )
    assert not reference.load_state_dict(encoder.state_dict(), strict=False).unexpected_keys
    image = torch.randn(2, 3, 70, 112)
    with torch.no_grad():
        states = reference(image, output_hidden_states=True).hidden_states[3::3]
        expected = torch.cat([torch.nn.functional.layer_norm(state[:, 1:], (384,)) for state in states], 2)
        assert (encoder(image, 4).flatten(1, 2) - expected).abs().max() < 1e-3
        encoder.merge_lora()
        assert (encoder(image, 4).flatten(1, 2) - expected).abs().max() < 1e-3


def test_load_predictor_rejects_unavailable_device():
    with pytest.raises(UserError, match="finds none"):
        load_predictor(device="cuda:99")


def test_onnx_export_matches_torch_at_any_shape(lite, extension_zip, tmp_path):
    with zipfile.ZipFile(extension_zip) as archive:
        archive.extractall(tmp_path, ["lite/config.json", "lite/lite.onnx"])
    assert str(Path(__file__).parents[2]).encode() not in (tmp_path / "lite/lite.onnx").read_bytes()
    exported = load_predictor(tmp_path / "lite")
    for width, height in ((61, 90), (701, 300), (50, 1)):
        rgb = render_sphere_sample(np.random.default_rng(0), width, height)[0]
        assert compute_angle_degrees(exported(rgb).normal, lite(rgb).normal).mean() < 0.1
