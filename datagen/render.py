"""`blender -b [FILE.blend] -P datagen/render.py -- <options of transnormal2 generate>`. It needs no installation."""

import os
import sys
import traceback
from pathlib import Path


def main() -> int:
    # Blender runs this file outside its package. Python would also put its directory first, shadowing libraries.
    script_directory = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != script_directory]
    if str(script_directory.parent) not in sys.path:
        sys.path.insert(0, str(script_directory.parent))
    import bpy

    from datagen import cli
    from transnormal2_core.runtime.entry_point import run_command

    arguments = sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []
    if arguments == ["--worker"]:
        from datagen.run import worker

        worker.serve_requests()
    return run_command(lambda: cli.main(arguments, bpy.data.filepath))


if __name__ == "__main__":
    try:
        status = main()
    except SystemExit as exit_request:
        status = int(exit_request.code or 0)
    except Exception:  # Blender would print this and exit with 0.
        traceback.print_exc()
        status = 1
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)  # A normal exit can hang in the bpy module's cleanup.
