package userdata

import "slices"

// The lists below come from the source of cloud-init 22.4 and 26.2. docs/bootstrap-data.md repeats them.

// moduleKeys are read by the modules in cloudinit/config whose frequency is PER_ALWAYS.
var moduleKeys = []string{
	"bootcmd",
	"chef",
	"create_hostname_file",
	"disable_ec2_metadata",
	"final_message",
	"fqdn",
	"growpart",
	"hostname",
	"manage_etc_hosts",
	"migrate",
	"prefer_fqdn_over_hostname",
	"preserve_hostname",
	"resize_rootfs",
	"zypper",
}

// moduleListKeys say which modules run, and can change how often.
var moduleListKeys = []string{"cloud_init_modules", "cloud_config_modules", "cloud_final_modules"}

// settingKeys configure cloud-init itself, which reads them whenever it starts.
var settingKeys = []string{
	"allow_userdata",
	"datasource",
	"datasource_list",
	"datasource_pkg_list",
	"def_log_file",
	"disable_network_activation",
	"launch-index",
	"log_basic",
	"log_cfgs",
	"logcfg",
	"manual_cache_clean",
	"merge_how",
	"merge_type",
	"network",
	"output",
	"reporting",
	"syslog_fix_perms",
	"system_info",
	"unverified_modules",
	"updates",
	"vendor_data",
	"vendor_data2",
	"warnings",
}

// isReadAtEveryBoot reports whether a top-level key of a cloud-config matters after the first boot.
func isReadAtEveryBoot(key string) bool {
	return slices.Contains(moduleKeys, key) || slices.Contains(moduleListKeys, key) || slices.Contains(settingKeys, key)
}
