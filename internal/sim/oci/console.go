package oci

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
)

const (
	captures = "consoleHistories"
	// maxCapture is how much of the latest output a capture has (SDK core/core_compute_client.go, CaptureConsoleHistory).
	maxCapture = 1 << 20
	// minContentLength is the least that one read may ask for (terraform-provider-oci's oci_core_console_history_data).
	minContentLength = 10240
)

func (c *Cloud) routeConsole() {
	const path = coreAPI + "instanceConsoleHistories"
	c.route("CaptureConsoleHistory", "POST "+path, c.once(c.captureConsole))
	c.route("ListConsoleHistories", "GET "+path, c.listing(captures, "compartmentId", "instanceId"))
	c.route("GetConsoleHistory", "GET "+path+"/{id}", c.reading(captures))
	c.route("GetConsoleHistoryContent", "GET "+path+"/{id}/data", c.on(captures, captureContent))
	c.route("DeleteConsoleHistory", "DELETE "+path+"/{id}", c.on(captures, func(_ *request, capture *resource) *answer {
		// A capture has no state for a deleted one (SDK core/console_history.go).
		c.forget(capture)
		return &answer{status: http.StatusNoContent}
	}))
}

// captureConsole makes a capture that stays until it is deleted. Oracle does not say that it goes with its instance, so
// here it does not.
func (c *Cloud) captureConsole(r *request) (*resource, *answer) {
	if refusal := c.require(r.body, "instanceId"); refusal != nil {
		return nil, refusal
	}
	instance, refusal := c.related("instances", r.body.Text("instanceId"))
	if refusal != nil {
		return nil, refusal
	}
	capture := c.addCapture(instance, r.body.pick("displayName", "freeformTags", "definedTags"))
	return capture, capture.answer()
}

func (c *Cloud) addCapture(instance *resource, doc Doc) *resource {
	doc["instanceId"] = instance.id()
	doc["compartmentId"] = instance.Text("compartmentId")
	doc["availabilityDomain"] = instance.Text("availabilityDomain")
	capture := c.add(captures, "REQUESTED", doc)
	output := c.guestOf(instance.id()).console
	if c.options.Guests != nil {
		output = c.options.Guests.Console(instance.id())
	}
	capture.content = slices.Clone(output[max(0, len(output)-maxCapture):])
	outcome := "SUCCEEDED"
	if c.takeLateFailure("CaptureConsoleHistory", instance.Doc) != "" {
		outcome = "FAILED"
	}
	c.after(c.options.WorkTime, func() { capture.set("lifecycleState", outcome) })
	return capture
}

// captureContent serves a part of a capture as plain text (SDK core/get_console_history_content_request_response.go).
func captureContent(r *request, capture *resource) *answer {
	query := r.URL.Query()
	offset, offsetErr := strconv.Atoi(cmp.Or(query.Get("offset"), "0"))
	length, lengthErr := strconv.Atoi(cmp.Or(query.Get("length"), strconv.Itoa(minContentLength)))
	switch {
	case capture.state() != "SUCCEEDED":
		return refuse(http.StatusConflict, "IncorrectState", "The console history is %s.", capture.state())
	case offsetErr != nil || offset < 0:
		return invalid("Invalid offset.")
	case lengthErr != nil || length < minContentLength:
		return invalid("length must be at least %d", minContentLength)
	}
	rest := capture.content[min(offset, len(capture.content)):]
	part := rest[:min(length, len(rest))]
	return &answer{status: http.StatusOK, text: part, headers: map[string]string{
		"Content-Type": "text/plain", "opc-bytes-remaining": strconv.Itoa(len(rest) - len(part)),
	}}
}

// bootLog is what a simulated guest prints when it boots.
func bootLog(name string, boot int) string {
	return fmt.Sprintf("Linux version 6.8.0-oracle (simulated guest, boot %d)\nCloud-init finished. Datasource DataSourceOracle.\n%s login: \n", boot, name)
}

// Print has an instance's simulated guest write to its console.
func (c *Cloud) Print(id, text string) {
	c.locked(func() {
		state := c.guestOf(id)
		state.console = append(state.console, text...)
	})
}

// Capture captures an instance's console as an administrator would, and returns the capture's id.
func (c *Cloud) Capture(instanceID, displayName string) (id string) {
	c.locked(func() {
		capture := c.addCapture(c.byID[instanceID], Doc{"displayName": displayName})
		capture.seeded = true
		id = capture.id()
	})
	return id
}

// Captures counts the console captures that have not been deleted.
func (c *Cloud) Captures() int { return len(c.Live(captures, "")) }
