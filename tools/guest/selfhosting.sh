#!/usr/bin/env bash
# Usage: selfhosting.sh TOOLS OUT
# Builds what `clusterctl init` needs besides Lathe, on a cluster that can fetch nothing: Cluster API's providers as a
# local repository, cert-manager's manifest, and the images of both.
set -euo pipefail
here=$(realpath "$(dirname "$0")")
. "$here/lib.sh"
tools=$1 out=$2

work=$out.new
start_afresh "$out"
mkdir -p "$work/images"
read -r source version < <(cd "$here/.." && go list -m -f '{{.Dir}} {{.Version}}' sigs.k8s.io/cluster-api)

# pack PROGRAM NAME makes an image that has the program as /manager.
pack() {
	install -D "$1" "$work/image/manager"
	"$here/pack.sh" "$work/images/$2.tar" "$work/image" /manager "lathe.test/$2:1"
	rm -r "$work/image"
}

# provider DIRECTORY LABEL
provider() {
	local release=$work/$2/$version
	mkdir -p "$release"
	"$tools/bin/kustomize" build "$source/$1/config/default" |
		sed -e "s#image: gcr.io/.*#image: lathe.test/$2:1#" -e '/imagePullPolicy: Always/d' >"$release/components.yaml"
	cp "$source/metadata.yaml" "$release"
	pack "$tools/cluster-api/$1/manager" "$2"
}

provider core cluster-api
provider bootstrap/kubeadm bootstrap-kubeadm
provider controlplane/kubeadm control-plane-kubeadm

pack "$tools/guest/bin/certmanager" cert-manager
mkdir "$work/cert-manager"
cp "$(cd "$here" && go list -m -f '{{.Dir}}' github.com/cert-manager/cert-manager)"/deploy/crds/*.yaml \
	"$here/certmanager/deployment.yaml" "$work/cert-manager"
mv "$work" "$out"
