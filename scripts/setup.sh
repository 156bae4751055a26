#!/usr/bin/env bash
# Finds or installs libtorch, and points cargo at it in .cargo/config.toml. docs/install.md lists the variables.
set -euo pipefail

version=2.11.0
config=$(dirname "$0")/../.cargo/config.toml
header="# Written by \`make setup\`."

fail() {
    printf 'error: %s\nhelp: %s\n' "$1" "$2" >&2
    exit 1
}

is_libtorch() {
    [[ -f $1/lib/libtorch.so ]] && grep -qs "\"${version%.*}\.[0-9]" "$1/include/torch/headeronly/version.h"
}

# The default wheel is built with CUDA 13, which needs driver 580 and has no kernels before sm_75.
build_for_gpus() {
    { nvidia-smi --query-gpu=compute_cap,driver_version --format=csv,noheader 2>/dev/null || true; } | awk -F', ' '
        $1 !~ /^[0-9]+\.[0-9]$/ { next }
        $1 < 7.5 { old_gpu = 1 }
        $1 >= 10 { new_gpu = 1 }
        int($2) < 580 { old_driver = 1 }
        END { print old_gpu ? "cu126" : !old_driver ? "default" : new_gpu ? "cu128" : "cu126" }'
}

# Sets `libtorch` to the wheel's folder, installing it first unless an earlier install ran to its end.
use_wheel() {
    local build=$1 index=${TORCH_INDEX:-} venv=${XDG_CACHE_HOME:-$HOME/.cache}/relcache/torch-$version
    [[ $build =~ ^(default|cpu|cu[0-9]+)$ ]] || fail "CUDA is $build" "use default, cpu, or a build such as cu126"
    if [[ $build != default ]]; then
        venv+=-$build
        index=${index:-https://download.pytorch.org/whl/$build}
    fi
    mkdir -p "$(dirname "$venv")"
    exec 9>"$venv.lock"
    flock 9
    # pip installs torch after what it depends on, and writes INSTALLER after all of torch's own files.
    if ! compgen -G "$venv/lib/python*/site-packages/torch-$version*.dist-info/INSTALLER" >/dev/null; then
        echo "installing torch $version ($build build) into $venv; this happens once" >&2
        "${PYTHON:-python3}" -m venv --clear "$venv" ||
            fail "Python could not make a virtual environment" "install python3-venv, or set PYTHON or LIBTORCH"
        "$venv/bin/python" -m pip install --no-cache-dir ${index:+--index-url "$index"} "torch==$version" >&2 ||
            fail "pip could not install torch $version" "run this again, or set TORCH_INDEX, PYTHON (3.10 or later) or LIBTORCH"
    fi
    libtorch=$(compgen -G "$venv/lib/python*/site-packages/torch")
}

if [[ -f $config && $(head -n 1 "$config") != "$header" ]]; then
    grep -q LIBTORCH "$config" && [[ -z ${LIBTORCH:-}${CUDA:-} ]] && exit 0
    fail ".cargo/config.toml is your own, so it is left alone" "set LIBTORCH under [env] in it, or move it away"
fi

if [[ -n ${LIBTORCH:-} ]]; then
    libtorch=$(realpath -m "$LIBTORCH")
else
    libtorch=$(sed -n "s/^LIBTORCH = '''\(.*\)'''$/\1/p" "$config" 2>/dev/null || true)
    if [[ -n ${CUDA:-} ]] || ! is_libtorch "$libtorch"; then
        use_wheel "${CUDA:-$(build_for_gpus)}"
    fi
fi
is_libtorch "$libtorch" ||
    fail "$libtorch is not libtorch $version" "name the folder that holds its lib/ and include/, or unset LIBTORCH"

wanted=$(printf "%s\n[env]\nLIBTORCH = '''%s'''" "$header" "$libtorch")
if [[ $wanted != "$(cat "$config" 2>/dev/null)" ]]; then
    mkdir -p "$(dirname "$config")"
    echo "$wanted" >"$config"
    echo "using libtorch in $libtorch" >&2
fi
