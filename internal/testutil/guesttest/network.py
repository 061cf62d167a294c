"""Prints, as JSON, the files that cloud-init renders from the network data on standard input. It applies none of them."""

import json
import os
import sys
from unittest import mock

from cloudinit import util
from cloudinit.net import netplan, network_state, networkd
from cloudinit.sources.helpers import openstack

source, root = sys.argv[1:]
if source == "ConfigDrive":
    config = openstack.convert_net_json(json.load(sys.stdin), known_macs={})
else:
    config = util.load_yaml(sys.stdin.read())
state = network_state.parse_net_config_data(config, skip_broken=False)

with mock.patch("cloudinit.util.chownbyname"):
    networkd.Renderer().render_network_state(state, target=root)
netplan.Renderer({"features": [], "postcmds": False}).render_network_state(state, target=root)

units = os.path.join(root, "etc/systemd/network")
print(json.dumps({
    "networkd": {name: util.load_file(os.path.join(units, name)) for name in os.listdir(units)},
    "netplan": util.load_file(os.path.join(root, "etc/netplan/50-cloud-init.yaml")),
}))
