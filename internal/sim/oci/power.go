package oci

import (
	"net/http"
	"slices"
	"time"
)

// shutdownLimit is how long a soft action waits for the guest before it cuts the power (SDK core/core_compute_client.go,
// InstanceAction).
const shutdownLimit = 15 * time.Minute

// guestState is what the simulator knows of an instance's guest, and the API does not show.
type guestState struct {
	boots int
	// console is what a simulated guest has printed.
	console []byte
	// halted means that a real guest has switched itself off.
	halted bool
	// hangs means that the guest ignores requests to shut down.
	hangs bool
	// restarts means that the instance starts again once it has stopped.
	restarts bool
	// stops counts the stops that have ended, so that one stop's timers do not end a later one.
	stops int
}

func (c *Cloud) guestOf(id string) *guestState {
	if c.guests[id] == nil {
		c.guests[id] = &guestState{}
	}
	return c.guests[id]
}

// instanceAction takes a retry token and an etag (SDK core/instance_action_request_response.go).
func (c *Cloud) instanceAction(r *request) (*resource, *answer) {
	result := c.on("instances", func(r *request, instance *resource) *answer {
		return c.act(instance, r.URL.Query().Get("action"))
	})(r)
	return c.get("instances", r.PathValue("id")), result
}

// act begins an InstanceAction. A reset "powers off the instance and then powers it back on", and a soft one first sends
// a shutdown command (the SDK's InstanceAction), so both go through STOPPING and STARTING.
func (c *Cloud) act(instance *resource, action string) *answer {
	if refusal := c.checkAction(instance, action); refusal != nil {
		return refusal
	}
	if action == "START" {
		c.beginStart(instance)
		return instance.answer()
	}
	state := c.guestOf(instance.id())
	state.restarts = action == "RESET" || action == "SOFTRESET"
	instance.set("lifecycleState", "STOPPING")
	switch {
	case action == "STOP", action == "RESET", state.halted:
		c.stopAfter(c.options.WorkTime, instance)
	case state.hangs:
		c.stopAfter(shutdownLimit, instance)
	case c.options.Guests != nil:
		c.options.Guests.Shutdown(instance.id())
		c.stopAfter(shutdownLimit, instance)
	default:
		state.console = append(state.console, "reboot: Power down\n"...)
		c.stopAfter(c.options.WorkTime, instance)
	}
	return instance.answer()
}

func (c *Cloud) checkAction(instance *resource, action string) *answer {
	cutsPower := action == "STOP" || action == "RESET"
	needs := "RUNNING"
	if action == "START" {
		needs = "STOPPED"
	}
	switch state := instance.state(); {
	case !slices.Contains([]string{"START", "STOP", "SOFTSTOP", "RESET", "SOFTRESET"}, action):
		return invalid("Invalid action %s.", action)
	// https://docs.oracle.com/iaas/Content/Compute/Concepts/preemptible.htm, "Support and Limitations".
	case instance.At("preemptibleInstanceConfig") != nil:
		return invalid("A preemptible instance cannot be started, stopped or rebooted.")
	case state == "STOPPING" && cutsPower && !c.options.NoForceWhileStopping:
		return nil
	case state == "STOPPING", state == "STARTING":
		return beingModified(instance)
	case state != needs:
		return refuse(http.StatusConflict, "IncorrectState", "The instance is %s.", state)
	// A stopped instance has given up its host, and needs one in the same fault domain (Oracle's "Stopping, Starting, and
	// Resetting an Instance" for Compute Cloud@Customer). The answer is assumed to be a launch's.
	case action == "START" && slices.Contains(c.full, instance.Text("faultDomain")):
		return outOfCapacity()
	}
	return nil
}

func (c *Cloud) stopAfter(delay time.Duration, instance *resource) {
	state := c.guestOf(instance.id())
	stops := state.stops
	c.after(delay, func() {
		if state.stops == stops {
			c.finishStop(instance)
		}
	})
}

// finishStop cuts the power of an instance that is STOPPING.
func (c *Cloud) finishStop(instance *resource) {
	if instance.state() != "STOPPING" {
		return
	}
	state := c.guestOf(instance.id())
	state.stops++
	if c.options.Guests != nil {
		c.options.Guests.PowerOff(instance.id())
	}
	if state.restarts {
		c.beginStart(instance)
	} else {
		instance.set("lifecycleState", "STOPPED")
	}
}

func (c *Cloud) beginStart(instance *resource) {
	instance.set("lifecycleState", "STARTING")
	fails := c.takeLateFailure("InstanceAction", instance.Doc) != ""
	c.after(c.options.WorkTime, func() {
		switch {
		case instance.state() != "STARTING":
		// "If the instance start operation fails, the instance remains stopped" (the same page).
		case fails:
			instance.set("lifecycleState", "STOPPED")
		default:
			c.powerOn(instance)
		}
	})
}

func (c *Cloud) powerOn(instance *resource) {
	state := c.guestOf(instance.id())
	state.halted = false
	state.hangs = false
	if c.options.Guests != nil {
		if err := c.options.Guests.PowerOn(c.machines[instance.id()]); err != nil {
			instance.set("lifecycleState", "STOPPED")
			return
		}
	}
	instance.set("lifecycleState", "RUNNING")
	state.boots++
	state.console = append(state.console, bootLog(instance.Text("displayName"), state.boots)...)
}

// Boots returns how often OCI has switched an instance on. Its launch counts as the first time.
func (c *Cloud) Boots(id string) (boots int) {
	c.locked(func() { boots = c.guestOf(id).boots })
	return boots
}

// Hang has an instance's guest ignore SOFTSTOP and SOFTRESET until its next boot.
func (c *Cloud) Hang(id string) { c.locked(func() { c.guestOf(id).hangs = true }) }
