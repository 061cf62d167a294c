#!/usr/bin/env bash
# Usage: debian.sh DIR
# Installs a guest's Debian packages in DIR. The host's own packages and apt's lists stay as they are.
set -euo pipefail
. "$(dirname "$0")/lib.sh"
isolate "$@"
umask 022

out=$1
mirror=${DEBIAN_MIRROR:-http://deb.debian.org/debian}
source="deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror bookworm main"
packages=(
	systemd systemd-sysv systemd-timesyncd dbus cloud-init openssh-server sudo ca-certificates iproute2 procps curl
	containerd runc containernetworking-plugins iptables conntrack ethtool socat
	busybox-static catatonit
)

work=$out.new
start_afresh "$out"
mkdir -p "$work/lists/partial"
cd "$work"

echo "$source" >sources.list
apt=(apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=/dev/null
	-o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o APT::Sandbox::User=root)
"${apt[@]}" update
"${apt[@]}" download mmdebstrap
dpkg-deb --extract mmdebstrap_*.deb mmdebstrap

perl mmdebstrap/usr/bin/mmdebstrap --quiet --mode=root --variant=minbase --include="${packages[*]}" \
	--aptopt='APT::Sandbox::User "root"' bookworm root "$source" >install.log 2>&1 || {
	cat install.log >&2
	exit 1
}

# Each guest makes its own identity when it first boots.
rm -f root/etc/ssh/ssh_host_* root/etc/hostname root/etc/resolv.conf root/var/lib/dbus/machine-id
: >root/etc/machine-id

# cloud-init asks VMware Tools for data only where the firmware says "vmware", and a container has no firmware.
vmware=root/usr/lib/python3/dist-packages/cloudinit/sources/DataSourceVMware.py
sed -i 's/dmi.read_dmi_data("system-product-name")/"vmware"/' $vmware
grep -q 'system_type = "vmware"' $vmware

shift_owners root
mv root "$out"
rm -rf "$work"
touch "$out"
