#!/usr/bin/env bash
# Usage: pack.sh ARCHIVE DIR ENTRYPOINT NAME...
# Writes the files in DIR as a container image of one layer, with each NAME, in the format of `docker save`.
set -euo pipefail

archive=$1 dir=$2 entrypoint=$3
shift 3
names=$(printf '"%s",' "$@")

work=$(mktemp -d "$archive.XXXXXX")
trap 'rm -rf "$work"' EXIT
tar -C "$dir" --owner=0 --group=0 --numeric-owner --mode=a+rX -cf "$work/layer.tar" .
digest=$(sha256sum "$work/layer.tar" | cut -d ' ' -f 1)
cat >"$work/config.json" <<JSON
{
  "os": "linux", "architecture": "$(go env GOARCH)",
  "config": {"Entrypoint": ["$entrypoint"], "Env": ["PATH=/usr/local/bin:/usr/sbin:/usr/bin:/bin"]},
  "rootfs": {"type": "layers", "diff_ids": ["sha256:$digest"]}
}
JSON
echo "[{\"Config\": \"config.json\", \"RepoTags\": [${names%,}], \"Layers\": [\"layer.tar\"]}]" >"$work/manifest.json"
tar -C "$work" -cf "$archive" manifest.json config.json layer.tar
