"""The panels' settings. Those of a scene are saved in the .blend, so no property name or enum number may change."""

from collections.abc import Callable

import bpy
from bpy.props import (
    BoolProperty,
    EnumProperty,
    FloatProperty,
    IntProperty,
    IntVectorProperty,
    PointerProperty,
    StringProperty,
)

from datagen.blender import transparency
from datagen.recipe import MAX_FRAME, MAX_SIDE

from . import jobs

FORMAT_VERSION = 1
LAYER_ITEMS = [
    ("input", "Input", "The image that the model received", 0),
    ("prediction", "Prediction", "The model's normals", 1),
    ("truth", "Ground Truth", "The scene's own normals", 2),
    ("error", "Error", "The angle between the prediction and the ground truth", 3),
    ("confidence", "Confidence", "The error that the model expects. Dark means confident", 4),
    ("boundary", "Boundaries", "The predicted probability of a step in depth", 5),
    ("comparison", "Comparison", "The normals of the model under Compare With", 6),
    ("comparison_error", "Comparison Error", "The error of the model under Compare With", 7),
]
_QUALITY_ITEMS = [
    ("draft", "Draft", "", 0),
    ("standard", "Standard", "", 1),
    ("reference", "Reference", "512 samples per pixel", 2),
]
# From Blender 4.5, a path property must declare that it accepts paths relative to the .blend.
_PATH_OPTIONS = {"PATH_SUPPORTS_BLEND_RELATIVE"} if bpy.app.version >= (4, 5) else set()
_RANDOM_SEED_KEY = "random_seed"
# Blender's type stubs lack the attributes that `register` adds, so the `get_*` functions read them by this name.
_ATTRIBUTE = "transnormal2"


def _redraw_on_update(_settings: bpy.types.PropertyGroup, _context: bpy.types.Context) -> None:
    jobs.request_redraw()


def _store_format_version(settings: bpy.types.PropertyGroup, _context: bpy.types.Context | None = None) -> None:
    """Blender saves no default values, so the version is stored when the first setting changes."""
    scene_settings = get_scene_settings(settings.id_data)
    if scene_settings.get("format_version") is None:
        scene_settings.dataset[_RANDOM_SEED_KEY] = scene_settings.dataset.use_random_seed
    scene_settings["format_version"] = FORMAT_VERSION


def _get_use_random_seed(settings: "DatasetSettings") -> bool:
    """Settings from before release 0.5.0 have a version but not this key. Their seed, even the default 0, is fixed."""
    return bool(settings.get(_RANDOM_SEED_KEY, get_scene_settings(settings.id_data).get("format_version") is None))


def _set_use_random_seed(settings: "DatasetSettings", value: bool) -> None:
    settings[_RANDOM_SEED_KEY] = value


def _use_fixed_seed(settings: "DatasetSettings", _context: bpy.types.Context) -> None:
    settings.use_random_seed = False


def _define_setting(property_type: Callable[..., object], name: str, **options: object) -> object:
    """Return a property that cannot be animated, and that stores the format version when it changes."""
    return property_type(**{"name": name, "update": _store_format_version, "options": set(), **options})


class DatasetSettings(bpy.types.PropertyGroup):
    preset: _define_setting(
        EnumProperty,
        "Scenes From",
        items=[
            ("mixed", "Mixed", "Benches, tables, floors, bins and rooms", 0),
            ("tn-syn", "TN-Syn", "Lab benches in a studio", 1),
            ("tabletop", "Tabletop", "Textured tables with walls and a floor", 2),
            ("bin", "Bin", "Objects dropped into a tote", 3),
            ("room", "Room", "Mostly opaque, at the scale of furniture", 4),
            ("interior", "Interior", "Closed, furnished rooms", 6),
            ("isolated", "Isolated", "A few objects in front of a plain background", 7),
            ("wide", "Wide", "The widest range of shapes, rooms, textures and shadows", 8),
            ("open", "The Open Scene", "Views sampled around this scene's glass", 5),
        ],
    )
    scenes: _define_setting(IntProperty, "Scenes", default=10, min=1, max=1_000_000)
    views: _define_setting(IntProperty, "Views", default=4, min=1, max=10_000)
    surface: _define_setting(
        StringProperty, "Drop Onto", description="In each scene, drop new glass, clutter and assets onto this object"
    )
    camera: _define_setting(
        EnumProperty,
        "Camera",
        items=[
            ("random", "Random", "Sample an independent camera for each view", 0),
            ("path", "Path", "Move the camera smoothly from view to view", 1),
            ("scene", "Scene Camera", "Render one view through the open scene's camera", 2),
            ("animation", "Animation", "Render a range of frames through the open scene's camera", 3),
        ],
    )
    frames: _define_setting(IntVectorProperty, "Frames", size=2, default=(1, 100), min=-MAX_FRAME, max=MAX_FRAME)
    size: _define_setting(IntVectorProperty, "Size", size=2, default=(512, 512), min=16, max=MAX_SIDE, subtype="XYZ")
    seed: _define_setting(IntProperty, "Seed", min=0, update=_use_fixed_seed)
    # This follows `seed`, so that copying the settings in order preserves it.
    use_random_seed: _define_setting(
        BoolProperty,
        "Random Seed",
        description="Draw a seed for each new dataset. A dataset that has begun keeps the seed stored in it",
        get=_get_use_random_seed,
        set=_set_use_random_seed,
    )
    quality: _define_setting(EnumProperty, "Quality", items=_QUALITY_ITEMS, default="standard")
    device: _define_setting(
        EnumProperty,
        "Device",
        items=[
            ("auto", "Auto", "Render on the GPUs if Cycles finds any, otherwise on the CPU", 0),
            ("gpu", "GPU", "Render on the GPUs. Without one, generating fails", 1),
            ("cpu", "CPU", "Render on the CPU", 2),
        ],
    )
    changed: _define_setting(BoolProperty, "Other Materials", description="Also render each view with other materials")
    without: _define_setting(BoolProperty, "Without Glass", description="Also render each view without its glass")
    layers: _define_setting(
        BoolProperty, "Layers", description="Also label the surfaces behind glass, and the thickness of the glass"
    )
    sensor: _define_setting(
        BoolProperty, "Sensor Depth", description="Also simulate an active-stereo depth camera. Needs the GPU engine"
    )
    fit_assets: _define_setting(
        BoolProperty, "Fit Assets", description="Scale assets outside 2 to 35 cm to suit a table"
    )
    allow_missing: _define_setting(
        BoolProperty, "Allow Missing", description="Render despite missing files and Python drivers that cannot run"
    )
    folder: _define_setting(StringProperty, "Folder", subtype="DIR_PATH", options=_PATH_OPTIONS)
    recipe: _define_setting(
        StringProperty, "Recipe", description="The TOML of the loaded recipe, for the keys that the panel does not show"
    )
    steps: _define_setting(IntProperty, "Steps", default=900, min=1, max=10_000_000)


class MeshSettings(bpy.types.PropertyGroup):
    resolution: _define_setting(
        IntProperty,
        "Resolution",
        description="The maximum number of faces along the image's longer side",
        default=384,
        min=8,
        max=2048,
    )
    intrinsics: _define_setting(
        StringProperty,
        "Intrinsics",
        description="fx,fy,cx,cy in pixels, or the path of a camera file. If empty, from the render or from EXIF",
    )
    depth_path: _define_setting(
        StringProperty,
        "Depth",
        description="A depth image that is aligned with the input. With it, the mesh is in metres",
        subtype="FILE_PATH",
        options=_PATH_OPTIONS,
    )
    depth_scale: _define_setting(
        FloatProperty,
        "Depth Scale",
        description="Metres per stored unit. 0 means millimetres for integers and metres for floats",
        min=0,
        precision=6,
    )


class SceneSettings(bpy.types.PropertyGroup):
    source: _define_setting(
        EnumProperty,
        "Source",
        items=[
            ("CAMERA", "Camera", "A render through the scene's camera", "OUTLINER_OB_CAMERA", 0),
            ("VIEWPORT", "Viewport", "The current view, without overlays", "VIEW3D", 1),
            ("IMAGE", "Image", "An image or a photograph, which has no ground truth", "IMAGE_DATA", 2),
            ("FRAMES", "Frame Range", "A render of each of the scene's frames", "RENDER_ANIMATION", 3),
            ("CLIP", "Movie Clip", "Each frame of a video file or an image sequence", "FILE_MOVIE", 4),
        ],
    )
    quality: _define_setting(EnumProperty, "Quality", items=_QUALITY_ITEMS, description="The render's sample count")
    viewport_size: _define_setting(IntProperty, "Longest Side", default=896, min=64, max=4096, subtype="PIXEL")
    image: PointerProperty(name="Image", type=bpy.types.Image, update=_store_format_version)
    clip: PointerProperty(name="Movie Clip", type=bpy.types.MovieClip, update=_store_format_version)
    clip_format: _define_setting(
        EnumProperty,
        "Format",
        items=[("png", "PNG", "(n + 1) / 2 in 8 bits", 0), ("exr", "EXR", "Signed unit vectors", 1)],
    )
    deflicker: _define_setting(
        BoolProperty,
        "Reduce Flicker",
        description="Blend each frame's normals with the previous frame's, following the motion",
        default=True,
    )
    domain: _define_setting(
        EnumProperty,
        "Domain",
        description="The kind of surface that the model's refinement stage expects",
        items=[("auto", "Auto", "", 0), ("opaque", "Opaque", "", 1), ("transparent", "Transparent", "", 2)],
    )
    allow_missing: _define_setting(
        BoolProperty, "Allow Missing", description="Estimate despite missing textures and libraries"
    )
    frames_folder: _define_setting(StringProperty, "Folder", subtype="DIR_PATH", default="//", options=_PATH_OPTIONS)
    dataset: PointerProperty(type=DatasetSettings)
    mesh: PointerProperty(type=MeshSettings)


class ViewSettings(bpy.types.PropertyGroup):
    show: BoolProperty(name="Show in Viewport", default=True, update=_redraw_on_update)
    left: EnumProperty(name="Left", items=LAYER_ITEMS, default="prediction", update=_redraw_on_update)
    right: EnumProperty(name="Right", items=LAYER_ITEMS, default="truth", update=_redraw_on_update)
    wipe: FloatProperty(name="Wipe", default=0.5, min=0, max=1, subtype="FACTOR", update=_redraw_on_update)
    live: BoolProperty(name="Live", description="Estimate again whenever the view stops moving")


def get_scene(context: bpy.types.Context) -> bpy.types.Scene:
    assert context.scene is not None
    return context.scene


def get_scene_settings(scene: bpy.types.ID | None) -> SceneSettings:
    return getattr(scene, _ATTRIBUTE)


def get_dataset_settings(scene: bpy.types.Scene | None) -> DatasetSettings:
    return get_scene_settings(scene).dataset


def get_view_settings(context: bpy.types.Context) -> ViewSettings:
    return getattr(context.window_manager, _ATTRIBUTE)


def get_asset_role(obj: bpy.types.Object) -> str:
    """Return "NONE", "GLASS" or "OPAQUE"."""
    return getattr(obj, f"{_ATTRIBUTE}_use_as")


def _define_object_enum(key: str, name: str, items: list[tuple[str, str, str, int]]) -> object:
    """Return an enum stored in the custom property `key`, which a Blender without this add-on can also read."""

    def set_value(obj: bpy.types.Object, value: int) -> None:
        obj[key] = value

    return EnumProperty(name=name, items=items, get=lambda obj: obj.get(key, 0), set=set_value, options=set())


def _define_attributes() -> dict[tuple[type, str], object]:
    transparency_items = [
        ("AUTO", "From Materials", "", 0),
        ("TRANSPARENT", "Transparent", "", transparency.TRANSPARENT),
        ("OPAQUE", "Opaque", "", transparency.OPAQUE),
    ]
    asset_items = [
        ("NONE", "Not an Asset", "", 0),
        ("GLASS", "Glass Asset", "Put this shape into generated scenes, in glass", 1),
        ("OPAQUE", "Opaque Asset", "Put this shape into generated scenes, as clutter", 2),
    ]
    return {
        (bpy.types.Scene, _ATTRIBUTE): PointerProperty(type=SceneSettings),
        (bpy.types.WindowManager, _ATTRIBUTE): PointerProperty(type=ViewSettings),
        (bpy.types.Object, f"{_ATTRIBUTE}_counts_as"): _define_object_enum(
            transparency.OVERRIDE_PROPERTY, "Counts As", transparency_items
        ),
        (bpy.types.Object, f"{_ATTRIBUTE}_use_as"): _define_object_enum("transnormal2_asset", "Use As", asset_items),
    }


CLASSES = (DatasetSettings, MeshSettings, SceneSettings, ViewSettings)


def register() -> None:
    for (owner, name), definition in _define_attributes().items():
        setattr(owner, name, definition)


def unregister() -> None:
    for owner, name in _define_attributes():
        delattr(owner, name)
