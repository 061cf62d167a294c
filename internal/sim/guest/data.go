package guest

// Data is what a platform gives a guest to configure itself with.
type Data struct {
	// Source is the one cloud-init data source that the guest reads.
	Source string
	// Files are by their path below /platform in the guest.
	Files map[string][]byte
}

// These are the keys of the network data in Data.Files.
const (
	NoCloudNetworkFile     = "nocloud/network-config"
	ConfigDriveNetworkFile = "config_drive/openstack/latest/network_data.json"
)

// VMware has a vSphere VM's guestinfo keys, as they are stored.
func VMware(keys map[string]string) Data {
	files := map[string][]byte{}
	for key, value := range keys {
		files["guestinfo/"+key] = []byte(value)
	}
	return Data{Source: "VMware", Files: files}
}

// NoCloud has the files of a NoCloud volume. The network config may be empty.
func NoCloud(metadata, userData, networkConfig []byte) Data {
	const dir = "nocloud/"
	files := map[string][]byte{dir + "meta-data": metadata, dir + "user-data": userData}
	if len(networkConfig) > 0 {
		files[NoCloudNetworkFile] = networkConfig
	}
	return Data{Source: "NoCloud", Files: files}
}

// ConfigDrive has the files of an OpenStack config drive. The network data may be empty.
func ConfigDrive(metadata, userData, networkData []byte) Data {
	const dir = "config_drive/openstack/latest/"
	files := map[string][]byte{dir + "meta_data.json": metadata, dir + "user_data": userData}
	if len(networkData) > 0 {
		files[ConfigDriveNetworkFile] = networkData
	}
	return Data{Source: "ConfigDrive", Files: files}
}
