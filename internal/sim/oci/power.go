package oci

import "net/http"

// act does an InstanceAction.
func (c *Cloud) act(instance *resource, action string) *answer {
	needs := "RUNNING"
	if action == "START" {
		needs = "STOPPED"
	}
	if instance.state() != needs {
		return refuse(http.StatusConflict, "IncorrectState", "The instance is %s.", instance.state())
	}
	guests := c.options.Guests
	switch action {
	case "START":
		c.powerOn(instance)
	case "STOP":
		c.powerOff(instance)
	case "RESET":
		c.powerOff(instance)
		c.powerOn(instance)
	case "SOFTRESET":
		if guests != nil {
			guests.Reboot(instance.id())
		}
	case "SOFTSTOP":
		if guests == nil || c.halted[instance.id()] {
			c.powerOff(instance)
			break
		}
		instance.set("lifecycleState", "STOPPING")
		guests.Shutdown(instance.id())
	default:
		return invalid("Invalid action %s.", action)
	}
	return instance.answer()
}

func (c *Cloud) powerOn(instance *resource) {
	instance.set("lifecycleState", "RUNNING")
	if c.options.Guests == nil {
		return
	}
	delete(c.halted, instance.id())
	if err := c.options.Guests.PowerOn(c.machines[instance.id()]); err != nil {
		instance.set("lifecycleState", "STOPPED")
	}
}

func (c *Cloud) powerOff(instance *resource) {
	instance.set("lifecycleState", "STOPPED")
	if c.options.Guests != nil {
		c.options.Guests.PowerOff(instance.id())
	}
}
