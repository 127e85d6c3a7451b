#!/usr/bin/env bash
# wine.sh BUILD start|stop     starts or stops a Wine of that build folder's own
# wine.sh BUILD PROGRAM ...    runs a program there, in a new folder whose name is not ASCII
set -euo pipefail
build=$(realpath "$1")
tests=$(realpath "$(dirname "$0")/..")
export WINEPREFIX=$build/wine WINEDEBUG=${WINEDEBUG:--all} LC_ALL=C.UTF-8 ORT_DISABLE_TELEMETRY=1
# No installers and no debugger. A program's own Direct3D and C library take precedence.
export WINEDLLOVERRIDES='mscoree,mshtml,winedbg.exe,winemenubuilder.exe=;d3d12,dxgi=n,b'
WINEDLLOVERRIDES+=';ucrtbase,vcruntime140,vcruntime140_1,msvcp140,msvcp140_1,msvcp140_atomic_wait=n,b'
unset DISPLAY

case $2 in
  start)
    # The server outlives this script, and must not hold its output open.
    mkdir -p "$WINEPREFIX"
    wineserver --persistent=1800 >"$build/wine.log" 2>&1 || true
    wineboot >>"$build/wine.log" 2>&1 || { cat "$build/wine.log" && exit 1; }
    ;;
  stop) wineserver --kill || true ;;
  *)
    folder=$(mktemp -d "$build/prográmme 程序 XXXX")
    trap 'rm -rf "$folder"' EXIT
    shopt -s nullglob
    ln "$build"/{.,tests/fake,tests/windows}/*.{dll,exe,onnx} "$folder"
    cp -r "$tests"/fixtures/smollm2-cpu-* "$folder"
    cd "$folder"
    # Python cannot start if Wine hands it a file for its output.
    wine "${@:2}" </dev/null 2>&1 | cat
    ;;
esac
