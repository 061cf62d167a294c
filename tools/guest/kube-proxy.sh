#!/bin/sh
# The command of the kube-proxy image. The size of the connection table is the host's, so kube-proxy must not set it.
set -e
sed 's/maxPerCore: null/maxPerCore: 0/' /var/lib/kube-proxy/config.conf >/config.conf
exec /usr/bin/kube-proxy "$@" --config=/config.conf
