#!/usr/bin/env bash
# Makes .venv, with the Python tools that the wheel, linting, the tests and the benchmarks need.
set -euo pipefail
cd "$(dirname "$0")/.."

python=${PYTHON:-python3}
libtorch=$(sed -n "s/^LIBTORCH = '''\(.*\)'''$/\1/p" .cargo/config.toml)
# Where libtorch is a wheel in an environment, .venv borrows that torch and its Python instead of installing another.
packages=
if [[ -f $libtorch/__init__.py && -x $libtorch/../../../../bin/python ]]; then
    packages=$(dirname "$libtorch")
    python=$libtorch/../../../../bin/python
fi

"$python" -m venv --clear .venv
echo "$packages" >"$(.venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/libtorch.pth"
.venv/bin/python -m pip install --quiet --requirement requirements-dev.txt
