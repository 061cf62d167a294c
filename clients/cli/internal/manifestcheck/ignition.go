package manifestcheck

import "github.com/cluster-api-lathe/lathe/internal/target"

const ignitionCheck = "ignition"

// checkIgnition finds the settings that a guest with Ignition may not get. A worker cannot, since Validate is not given
// the bootstrap data.
func (c *checker) checkIgnition() {
	for _, g := range c.groups {
		if g.format.text() != "ignition" {
			continue
		}
		// The check at the site reports a spec that cannot be converted.
		spec, err := target.MachineSpec(g.spec)
		if err != nil {
			continue
		}
		c.ran(ignitionCheck)
		if spec.GetKubevirt().GetDataSource() == "NoCloud" {
			c.fail(ignitionCheck, g.fieldAt("kubevirt.dataSource"), "Remove the field, or set it to ConfigDrive.",
				"is NoCloud, which Ignition does not read, and %s is ignition", g.format.field())
		}
		if g.spec.SSHCheck != nil {
			c.fail(ignitionCheck, g.fieldAt("sshCheck"), "Remove the field.", "needs cloud-init, and %s is ignition", g.format.field())
		}
		if spec.GetVsphere() == nil {
			continue
		}
		if len(g.spec.StaticAddresses) > 0 {
			c.warnOfAddresses(g, "staticAddresses")
		}
		if len(g.spec.AddressesFromPools) > 0 {
			c.warnOfAddresses(g, "addressesFromPools")
		}
	}
}

// warnOfAddresses gives no error, because whether the guest takes its addresses depends on its image.
func (c *checker) warnOfAddresses(g *group, path string) {
	const advice = "For Flatcar, give the image or the Ignition config a unit that applies the network in guestinfo.metadata, or use DHCP."
	c.warn(ignitionCheck, g.fieldAt(path), advice,
		"Flatcar does not take these by itself, as Fedora CoreOS and Red Hat CoreOS do, and %s is ignition", g.format.field())
}
