#!/bin/sh
# Prints what this machine lacks for running guests, if anything.
refuse() {
	echo "$1"
	exit 1
}

[ "$(uname -s)" = Linux ] || refuse "Linux, and this is $(uname -s)"
[ "$(id -u)" = 0 ] || refuse "root, to make namespaces and cgroups"
missing=
for program in go micromamba apt-get dpkg-deb perl bash unshare flock chroot tar; do
	command -v $program >/dev/null || missing="$missing $program"
done
[ -z "$missing" ] || refuse "these programs, which are not in PATH:$missing"
[ -f /usr/share/keyrings/debian-archive-keyring.gpg ] || refuse "Debian's keys, from the package debian-archive-keyring"
unshare --mount --net --pid --user --fork true 2>/dev/null || refuse "namespaces, which this root may not make"
