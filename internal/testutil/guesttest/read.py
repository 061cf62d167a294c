"""Prints, as JSON, what cloud-init makes of the user data on standard input. It runs none of it."""

import json
import os
import sys
from unittest import mock

from cloudinit import distros, helpers, stages, util
from cloudinit.distros import ug_util
from cloudinit.sources.DataSourceNone import DataSourceNone

root = sys.argv[1]
system = {
    "users": ["default"],
    "system_info": {"paths": {"cloud_dir": root, "run_dir": root}, "default_user": {"name": "debian"}},
}
init = stages.Init()
init._cfg = system
distro = distros.fetch("debian")("debian", system["system_info"], helpers.Paths({}))
init.datasource = DataSourceNone(system, distro, helpers.Paths(system["system_info"]["paths"]))
init.datasource.userdata_raw = sys.stdin.buffer.read()
os.makedirs(init.paths.get_ipath())
os.symlink(init.paths.get_ipath(), init.paths.instance_link)
for name in ("instance-data.json", "instance-data-sensitive.json"):
    util.write_file(os.path.join(root, name), json.dumps({"v1": {"local_hostname": "node-1"}}))

# Boothooks would run as they are read.
with mock.patch("cloudinit.handlers.boot_hook.subp.subp"):
    init._consume_userdata("once-per-instance")


def files(kind):
    folder = init.paths.get_ipath(kind)
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return {name: util.load_file(os.path.join(folder, name)) for name in names}


config = util.load_yaml(util.load_file(init.paths.get_ipath("cloud_config"), quiet=True)) or {}
text = json.dumps(config, sort_keys=True)
users, _ = ug_util.normalize_users_groups(util.mergemanydict([config, system]), distro)
print(json.dumps({"config": text, "users": sorted(users), "scripts": files("scripts"), "boothooks": files("boothooks")}))
