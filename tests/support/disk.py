"""A disk that is full."""

import subprocess

import pytest

from tests.support.paths import PURIFY
from tests.support.programs import refusal

# A small file system takes the folder's place, in a private mount namespace. Afterwards its
# contents take the place of the folder's.
SCRIPT = """
folder=$1; shift
cd "$folder"
mount -t tmpfs -o size=4m none "$folder"
cp -a . "$folder"
head -c 12288 /dev/zero >"$folder/.spare"
cat /dev/zero >"$folder/.filler" 2>/dev/null || rm "$folder/.spare"
"$@" && status=0 || status=$?
rm "$folder/.filler"
find . -mindepth 1 -delete
cp -a "$folder/." .
exit $status
"""


def refusal_on_full_disk(folder, *arguments, **options):
    """Run purify with only a few kilobytes free in `folder`."""
    private = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*private, "mount", "-t", "tmpfs", "none", folder]).returncode:
        pytest.skip("this system allows no private mount")
    return refusal(*private, "sh", "-ec", SCRIPT, "sh", folder, PURIFY, *arguments, **options)
