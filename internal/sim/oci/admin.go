package oci

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
)

// This file has what an administrator could see and do. None of it counts as a call.

// Live returns copies of a collection's resources that have not ended, oldest first. A name narrows them down.
func (c *Cloud) Live(kind, name string) (docs []Doc) {
	c.locked(func() {
		for _, r := range c.resources[kind] {
			if r.live() && (name == "" || r.Text("displayName") == name) {
				docs = append(docs, r.clone())
			}
		}
	})
	return docs
}

// Leftovers describes all that has been made through the API, or by an instance, and has not ended.
func (c *Cloud) Leftovers() (left []string) {
	c.locked(func() {
		for _, r := range c.byID {
			if r.live() && !r.seeded && !strings.HasSuffix(r.kind, "orkRequests") {
				left = append(left, r.kind+" "+r.Text("displayName"))
			}
			for _, backend := range backendsOf(r) {
				left = append(left, "backend "+backend)
			}
		}
	})
	slices.Sort(left)
	return left
}

func backendsOf(lb *resource) (backends []string) {
	for name := range lb.At("backendSets") {
		for _, backend := range lb.At("backendSets").At(name).Items("backends") {
			if lb.live() {
				backends = append(backends, backend.Text("ipAddress")+":"+backend.Text("port"))
			}
		}
	}
	slices.Sort(backends)
	return backends
}

// Backends returns a load balancer's members, as "ip:port".
func (c *Cloud) Backends(id string) (backends []string) {
	c.locked(func() { backends = backendsOf(c.byID[id]) })
	return backends
}

// Add makes a resource of the user's own in the usual compartment, and returns its id.
func (c *Cloud) Add(kind, state string, doc Doc) (id string) {
	c.locked(func() {
		doc = doc.clone()
		doc["compartmentId"] = c.Compartment
		added := c.add(kind, state, doc)
		added.seeded, id = true, added.id()
	})
	return id
}

// AddBalancer makes a load balancer with one empty backend set, "api", and returns its id.
func (c *Cloud) AddBalancer(kind string) string {
	return c.Add(kind, "ACTIVE", Doc{
		"backendSets": Doc{"api": Doc{"name": "api"}}, "ipAddresses": []Doc{{"ipAddress": "203.0.113.250", "isPublic": true}},
	})
}

// Launch starts an instance in Subnet with an instance's name, tags and metadata, and returns its id.
func (c *Cloud) Launch(like Doc) (id string) {
	c.locked(func() {
		body := like.pick("displayName", "freeformTags", "metadata")
		body["compartmentId"], body["availabilityDomain"], body["shape"] = c.Compartment, c.Domains()[0], Shape
		body["createVnicDetails"] = Doc{"subnetId": c.where("subnets", "displayName", Subnet)[0].id()}
		id = c.startInstance(body, "").id()
	})
	return id
}

// Set changes a field of a resource.
func (c *Cloud) Set(id, key string, value any) { c.locked(func() { c.byID[id].set(key, value) }) }

// Move puts an instance in another compartment. Its VNIC attachments go with it, since each is in "the same compartment
// the instance is in" (the SDK's core.VnicAttachment). Its VNICs and volumes stay (ChangeInstanceCompartment).
func (c *Cloud) Move(id, compartment string) {
	c.locked(func() {
		c.byID[id].set("compartmentId", compartment)
		for _, attachment := range c.where("vnicAttachments", "instanceId", id) {
			attachment.set("compartmentId", compartment)
		}
	})
}

// Terminate ends an instance with OCI's defaults, which keep its data volumes.
func (c *Cloud) Terminate(id string) { c.locked(func() { c.terminate(c.byID[id], false, true) }) }

// Act does an InstanceAction, such as SOFTRESET.
func (c *Cloud) Act(id, action string) (err error) {
	c.locked(func() {
		if result := c.act(c.byID[id], action); result.failed() {
			err = fmt.Errorf("%s: %v", action, result.body)
		}
	})
	return err
}

// Purge forgets the instances, networks and load balancers that have ended, as OCI does after 12 hours.
func (c *Cloud) Purge() {
	c.locked(func() {
		for _, r := range slices.Concat(c.resources["instances"], c.resources["vcns"], c.resources[Network], c.resources[Classic]) {
			if !r.live() {
				c.forget(r)
			}
		}
		for _, t := range c.tokens {
			if t.made != nil && c.byID[t.made.id()] == nil && t.first.body != nil {
				t.first = (&answer{status: t.first.status, body: aged(t.first.body.(json.RawMessage))}).freeze()
			}
		}
	})
}

// aged moves the time in a stored answer back by the hours that a purge stands for.
func aged(body json.RawMessage) (doc Doc) {
	_ = json.Unmarshal(body, &doc) // This package encoded it.
	doc["timeCreated"] = time.Now().Add(-12 * time.Hour).UTC().Format(time.RFC3339)
	return doc
}
