import sys

# These write their files with Zarr 3, which has no release for Python 3.10.
if sys.version_info < (3, 11):
    collect_ignore = [
        f"test_{name}.py" for name in ("changes", "formats", "geometry", "prediction")
    ]
