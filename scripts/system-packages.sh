#!/bin/sh
# Installs what pip cannot, if it is missing. Usage: system-packages.sh PYTHON
set -eu
python=$1

if ! "$python" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 13))'; then
    echo "error: $python is not Python 3.11 or 3.12, which the pinned packages need. Name one with: make PYTHON=python3.11" >&2
    exit 1
fi
[ "$(uname)" = Linux ] || exit 0

missing=
need() {
    package=$1
    shift
    "$@" >/dev/null 2>&1 || missing="$missing $package"
}
library() { "$python" -c "import ctypes; ctypes.CDLL('$1')"; }

# open3d and pymeshlab load these.
need libusb-1.0-0 library libusb-1.0.so.0
need libgl1 library libGL.so.1
need libegl1 library libEGL.so.1
need libopengl0 library libOpenGL.so.0
need libglib2.0-0 library libglib-2.0.so.0
need libgomp1 library libgomp.so.1
# ns-render will not start without it.
need ffmpeg command -v ffmpeg
# Two of nerfstudio's dependencies build from source.
need g++ command -v c++
need python3-dev "$python" -c 'import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")'
need python3-venv "$python" -c 'import ensurepip'
[ -n "$missing" ] || exit 0

if ! command -v apt-get >/dev/null; then
    echo "error: install your system's equivalents of these Debian packages, then run make again:$missing" >&2
    exit 1
fi
echo "Installing system packages:$missing"
[ "$(id -u)" = 0 ] && as_root= || as_root=sudo
$as_root apt-get update
# shellcheck disable=SC2086
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends $missing
