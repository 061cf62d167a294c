#!/usr/bin/env bash
# Usage: layers.sh DIR
# Builds DIR/layers from DIR/debian, DIR/bin and DIR/kubernetes. A guest's root is an overlay of DIR/debian, the layer
# "common", and the layer of one version of Kubernetes.
set -euo pipefail
here=$(realpath "$(dirname "$0")")
. "$here/lib.sh"
isolate "$@"
umask 022

debian=$1/debian programs=$1/bin kubernetes=$1/kubernetes out=$1/layers
work=$out.new
start_afresh "$out"
mkdir -p "$work"/{scratch,layers}
scratch=$work/scratch common=$work/layers/common
mount -t tmpfs tmpfs "$scratch"
mount --bind "$scratch" "$debian/mnt"

# in_debian PATH prints where a file of the Debian tree is, once its links are followed.
in_debian() { echo "$debian$(chroot "$debian" realpath "$1")"; }

# add SOURCE PATH puts a program in the container image that is being made, with any libraries that it needs.
add() {
	local library
	install -D "$1" "$scratch/image$2"
	# /bin/true brings in the loader, which Kubernetes's programs need although ldd calls them static.
	for library in $(chroot "$debian" ldd /bin/true "/mnt/image$2" 2>/dev/null | grep -o '/[^ ]* (0x' | cut -d ' ' -f 1); do
		install -D "$(in_debian "$library")" "$scratch/image$library"
	done
}

add_busybox() {
	add "$debian/bin/busybox" /bin/busybox
	chroot "$scratch/image" /bin/busybox --install -s /bin
}

# finish ENTRYPOINT NAME... ends the container image that is being made.
finish() {
	"$here/pack.sh" "$(mktemp "$scratch/XXXXXX.tar")" "$scratch/image" "$@"
	rm -r "$scratch/image"
}

# names PART lists what kubeadm calls an image, in every version. No guest can pull, so each has all versions' images.
names() {
	local release
	for release in "$kubernetes"/v*; do
		"$release/bin/kubeadm" config images list --kubernetes-version "${release##*/}" | grep "/$1:"
	done | sort -u
}

make_images() {
	local release part
	for release in "$kubernetes"/v*; do
		for part in kube-apiserver kube-controller-manager kube-scheduler; do
			add "$release/bin/$part" "/usr/local/bin/$part"
			finish "$part" "registry.k8s.io/$part:${release##*/}"
		done
		add "$release/bin/kube-proxy" /usr/bin/kube-proxy
		add "$here/kube-proxy.sh" /usr/local/bin/kube-proxy
		add_busybox
		for part in /usr/sbin/{iptables,ip6tables}{,-save,-restore} /usr/sbin/conntrack; do
			add "$(in_debian "$part")" "$part"
		done
		for part in "$debian"/usr/lib/*/xtables/*.so; do
			add "$part" "${part#"$debian"}"
		done
		finish kube-proxy "registry.k8s.io/kube-proxy:${release##*/}"
	done

	add "$programs/etcd" /usr/local/bin/etcd
	finish etcd $(names etcd)
	add "$programs/coredns" /coredns
	finish /coredns $(names coredns)
	add "$debian/usr/bin/catatonit" /usr/bin/catatonit
	add_busybox
	printf '#!/bin/sh\nexec /usr/bin/catatonit -P\n' | add /dev/stdin /pause
	finish /pause $(names pause)
	add "$programs/kubevip" /kube-vip
	finish /kube-vip "$(grep -o 'ghcr.io/kube-vip/.*' "$here/../../deploy/templates/cluster-template-vsphere.yaml")"
	add "$programs/podnetwork" /podnetwork
	finish /podnetwork lathe.test/pod-network:1
	add_busybox
	finish /bin/sh lathe.test/busybox:1
}

# import_images has the guests' own containerd unpack the images, into $scratch/store.
import_images() {
	local archive
	mount -t tmpfs tmpfs "$debian/run"
	mount -t proc proc "$debian/proc"
	echo 'version = 2
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]' >"$scratch/containerd.toml"
	TMPDIR=/run chroot "$debian" containerd --config /mnt/containerd.toml --root /mnt/store --log-level fatal &
	for archive in "$scratch"/*.tar; do
		chroot "$debian" ctr --namespace k8s.io images import "/mnt/${archive##*/}" >/dev/null
		rm "$archive"
	done
	kill $!
	wait $!
}

# share_store leaves in usr/share/guest/containerd what a guest copies at its first boot: containerd's databases, and
# links to the large files. The guests thus share one copy of those, on disk and in memory.
share_store() {
	local shared=/usr/share/guest/images path
	mkdir -p "$common$shared"
	for path in "$scratch"/store/*.overlayfs/snapshots/* "$scratch"/store/*.content/blobs/sha256/*; do
		mv "$path" "$common$shared"
		ln -s "$shared/${path##*/}" "$path"
	done
	mv "$scratch/store" "$common/usr/share/guest/containerd"
}

configure() {
	local units=$common/etc/systemd/system unit
	cp -r --no-preserve=mode "$here/files" "$common"
	chmod +x "$common"/usr/local/sbin/* "$common"/usr/bin/*
	mkdir -p "$units/multi-user.target.wants" "$common"/var/lib/cloud/seed "$common"/etc/kubernetes/manifests
	ln -s ../kubelet.service /lib/systemd/system/systemd-networkd.service "$units/multi-user.target.wants"
	mkdir "$units/network-online.target.wants"
	ln -s /lib/systemd/system/systemd-networkd-wait-online.service "$units/network-online.target.wants"
	for unit in console-getty.service systemd-firstboot.service systemd-journald-audit.socket timers.target \
		sys-kernel-{config,debug,tracing}.mount dev-hugepages.mount; do
		ln -s /dev/null "$units/$unit"
	done
	# The simulator's data is at /platform.
	ln -s /platform/cloud.cfg "$common/etc/cloud/cloud.cfg.d/90_platform.cfg"
	ln -s /platform/nocloud /platform/config_drive "$common/var/lib/cloud/seed"
}

configure
make_images
import_images
share_store
for release in "$kubernetes"/v*; do
	install -D -t "$work/layers/${release##*/}/usr/bin" "$release"/bin/{kubeadm,kubelet,kubectl}
done
shift_owners "$work/layers"
mv "$work/layers" "$out"
umount --lazy "$debian/mnt" "$scratch"
rm -r "$work"
touch "$out"
