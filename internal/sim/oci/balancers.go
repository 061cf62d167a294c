package oci

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// The kinds of load balancer.
const (
	Network = "networkLoadBalancers"
	Classic = "loadBalancers"
)

const (
	classicAPI = "/20170115/"
	networkAPI = "/20200501/"
)

func (c *Cloud) routeBalancers() {
	for kind, api := range map[string]string{Network: networkAPI, Classic: classicAPI} {
		backends := api + kind + "/{id}/backendSets/{set}/backends"
		c.route("CreateBackend", "POST "+backends, c.changing(kind, c.addBackend))
		c.route("DeleteBackend", "DELETE "+backends+"/{name}", c.changing(kind, c.removeBackend))
		noun := strings.ToUpper(kind[:1]) + kind[1:len(kind)-1]
		c.route("Create"+noun, "POST "+api+kind, c.once(func(r *request) (*resource, *answer) { return c.createBalancer(kind, r.body.clone()) }))
		c.route("Delete"+noun, "DELETE "+api+kind+"/{id}", c.on(kind, c.deleteBalancer))
	}
	c.route("GetNetworkLoadBalancer", "GET "+networkAPI+Network+"/{id}", c.reading(Network))
	c.route("ListNetworkLoadBalancers", "GET "+networkAPI+Network, wrapped(c.listing(Network, "compartmentId")))
	c.route("GetWorkRequest", "GET "+networkAPI+"workRequests/{id}", c.reading("nlbWorkRequests"))
	// Both of these need the compartment, and the first has no other filter (the SDK's request types).
	c.route("ListWorkRequests", "GET "+networkAPI+"workRequests", wrapped(c.listing("nlbWorkRequests", "compartmentId")))
	c.route("ListWorkRequestErrors", "GET "+networkAPI+"workRequests/{id}/errors", wrapped(c.on("nlbWorkRequests", func(r *request, work *resource) *answer {
		if r.URL.Query().Get("compartmentId") != work.Text("compartmentId") {
			return unseen()
		}
		return c.listErrors(r, work)
	})))

	c.route("GetLoadBalancer", "GET "+classicAPI+Classic+"/{id}", c.reading(Classic))
	c.route("ListLoadBalancers", "GET "+classicAPI+Classic, c.listing(Classic, "compartmentId"))
	c.route("GetWorkRequest", "GET "+classicAPI+"loadBalancerWorkRequests/{id}", c.reading("loadBalancerWorkRequests"))
	c.route("ListWorkRequests", "GET "+classicAPI+Classic+"/{id}/workRequests", c.on(Classic, func(r *request, lb *resource) *answer {
		var docs []Doc
		for _, work := range c.where("loadBalancerWorkRequests", "loadBalancerId", lb.id()) {
			docs = append(docs, work.Doc)
		}
		return c.page(r, docs)
	}))
}

func (c *Cloud) createBalancer(kind string, body Doc) (*resource, *answer) {
	required := map[string][]string{Network: {"subnetId"}, Classic: {"subnetIds", "shapeName"}}[kind]
	if refusal := c.require(body, append(required, "compartmentId", "displayName")...); refusal != nil {
		return nil, refusal
	}
	if refusal := c.checkReferences(body); refusal != nil {
		return nil, refusal
	}
	// Only a network load balancer is private by default (the SDK's CreateNetworkLoadBalancerDetails).
	if body["isPrivate"] == nil {
		body["isPrivate"] = kind == Network
	}
	subnet, private := c.byID[append(body.Texts("subnetIds"), body.Text("subnetId"))[0]], body.Text("isPrivate") == "true"
	if !private && subnet.Text("prohibitPublicIpOnVnic") == "true" {
		return nil, invalid("A public load balancer needs a public subnet.")
	}
	for name := range body.At("listeners") {
		if body.At("backendSets").At(body.At("listeners").At(name).Text("defaultBackendSetName")).At("healthChecker") == nil {
			return nil, invalid("Listener %s needs a backend set with a health checker.", name)
		}
	}
	// A reserved address takes the place of one of OCI's choice, and outlives the load balancer (the SDK's
	// networkloadbalancer.ReservedIp).
	var reserved string
	for _, wanted := range body.Items("reservedIps") {
		ip, refusal := c.related("publicIps", wanted.Text("id"))
		if refusal != nil {
			return nil, refusal
		}
		reserved = ip.Text("ipAddress")
	}
	lb := c.add(kind, "CREATING", body)
	lb.unlisted = c.listsLag
	public := fmt.Sprint("198.51.100.", 250-(len(c.resources[Network])+len(c.resources[Classic]))%100)
	accepted := c.work("CreateLoadBalancer", lb, func() string {
		inside := c.balancerAddress(subnet)
		if inside == "" {
			return "The subnet has no free address."
		}
		addresses := []any{Doc{"ipAddress": inside, "isPublic": false}}
		if !private {
			addresses = append(addresses, Doc{"ipAddress": cmp.Or(reserved, public), "isPublic": true})
		}
		lb.set("ipAddresses", addresses)
		lb.set("lifecycleState", "ACTIVE")
		return ""
	})
	if kind == Network {
		accepted.status, accepted.body = http.StatusOK, lb.Doc
	}
	return lb, accepted
}

// balancerAddress returns an address in a subnet that no load balancer has, or "". It tries the 14th and those after it
// first, which leaves the lowest to instances.
func (c *Cloud) balancerAddress(subnet *resource) string {
	taken := map[string]bool{}
	for _, lb := range slices.Concat(c.resources[Network], c.resources[Classic]) {
		if lb.live() && slices.Contains(references(lb.Doc), subnet.id()) {
			for _, address := range lb.Items("ipAddresses") {
				taken[address.Text("ipAddress")] = true
			}
		}
	}
	block := netip.MustParsePrefix(subnet.Text("cidrBlock"))
	var free string
	// OCI keeps a subnet's first two addresses and its last.
	for n, address := 2, block.Addr().Next().Next(); block.Contains(address.Next()); n, address = n+1, address.Next() {
		if taken[address.String()] {
			continue
		}
		free = address.String()
		if n >= 14 {
			break
		}
	}
	return free
}

func (c *Cloud) deleteBalancer(_ *request, lb *resource) *answer {
	if state := lb.state(); state != "ACTIVE" && state != "FAILED" {
		return refuse(http.StatusConflict, "IncorrectState", "The load balancer is %s.", state)
	}
	lb.set("lifecycleState", "DELETING")
	return c.work("DeleteLoadBalancer", lb, func() string {
		lb.set("lifecycleState", "DELETED")
		return ""
	})
}

// changing wraps the handler of a change to a load balancer. It refuses the change while the load balancer is busy or
// not active. A network load balancer that has failed since its creation still takes changes: Oracle's cloud controller
// manager goes on sending them (EnsureLoadBalancer in pkg/cloudprovider/providers/oci/load_balancer.go).
func (c *Cloud) changing(kind string, serve func(*request, *resource) *answer) func(*request) *answer {
	return c.on(kind, func(r *request, lb *resource) *answer {
		busy := slices.ContainsFunc(c.where("loadBalancerWorkRequests", "loadBalancerId", lb.id()), func(work *resource) bool { return work.state() == "IN_PROGRESS" })
		recoverable := kind == Network && lb.state() == "FAILED" && len(lb.Items("ipAddresses")) > 0
		switch {
		case lb.state() == "UPDATING", busy && c.options.ClassicTakesOneChange:
			return conflict("Invalid State Transition of NLB lifeCycle state from Updating to Updating")
		case lb.state() != "ACTIVE" && !recoverable:
			return refuse(http.StatusConflict, "IncorrectState", "The load balancer is %s.", lb.state())
		case r.PathValue("set") != "" && lb.At("backendSets").At(r.PathValue("set")) == nil:
			return unseen()
		}
		return serve(r, lb)
	})
}

// work starts a work request, which calls change after Options.WorkTime. change returns an error message, or "" for success.
//
// Any work request that fails leaves a network load balancer FAILED, as the cloud controller manager notes in
// EnsureLoadBalancer. A classic one is FAILED only if its creation fails. That a FAILED network load balancer turns UPDATING
// during a change is an assumption, which docs/oci.md lists as open.
func (c *Cloud) work(operation string, lb *resource, change func() string) *answer {
	kind, stateKey, errorsKey := "loadBalancerWorkRequests", "lifecycleState", "errorDetails"
	if lb.kind == Network {
		kind, stateKey, errorsKey = "nlbWorkRequests", "status", "errors"
		if lb.state() == "ACTIVE" || lb.state() == "FAILED" {
			lb.set("lifecycleState", "UPDATING")
		}
	}
	work := c.add(kind, "", Doc{stateKey: "IN_PROGRESS", "compartmentId": lb.Text("compartmentId"), "timeAccepted": c.now()})
	if lb.kind == Network {
		work.set("resources", []any{Doc{"entityType": "NetworkLoadBalancer", "identifier": lb.id()}})
	} else {
		work.set("loadBalancerId", lb.id())
	}
	failure := c.takeLateFailure(operation, lb.Doc)
	c.after(c.options.WorkTime, func() {
		if failure == "" {
			failure = change()
		}
		work.set(stateKey, "SUCCEEDED")
		if failure != "" {
			work.set(stateKey, "FAILED")
			work.set(errorsKey, []any{Doc{"code": "InternalError", "errorCode": "INTERNAL_ERROR", "message": failure, "timestamp": c.now()}})
		}
		switch {
		case failure != "" && lb.kind == Network:
			lb.set("lifecycleState", "FAILED")
			lb.set("lifecycleDetails", "A work request has failed.")
		case lb.state() == "UPDATING":
			lb.set("lifecycleState", "ACTIVE")
			lb.set("lifecycleDetails", nil)
		case lb.state() == "CREATING":
			lb.set("lifecycleState", "FAILED")
		}
		c.updateRealBalancers()
	})
	return &answer{status: http.StatusAccepted, headers: map[string]string{"opc-work-request-id": work.id()}}
}

func (c *Cloud) addBackend(r *request, lb *resource) *answer {
	if refusal := c.require(r.body, "ipAddress", "port"); refusal != nil {
		return refusal
	}
	set, added := lb.At("backendSets").At(r.PathValue("set")), r.body.pick("name", "ipAddress", "port", "targetId")
	if added["targetId"] != nil {
		if _, refusal := c.related("instances", added.Text("targetId")); refusal != nil {
			return refusal
		}
	}
	// A set preserves source addresses by default (the SDK's BackendSetDetails), and its backends are then chosen by
	// instance (https://docs.oracle.com/en-us/iaas/Content/NetworkLoadBalancer/BackendSets/preserve-backend-set-source-id.htm).
	preserves := lb.kind == Network && set.Text("isPreserveSource") != "false"
	if preserves && added["targetId"] == nil && c.options.PreservingNeedsTarget {
		return invalid("A backend set that preserves the source needs a targetId.")
	}
	added["name"] = cmp.Or(added.Text("name"), added.Text("ipAddress")+":"+added.Text("port"))
	exists := func() bool {
		return slices.ContainsFunc(set.Items("backends"), func(old Doc) bool {
			sameAddress := old["ipAddress"] == added["ipAddress"] && old["port"] == added["port"]
			return old["name"] == added["name"] || sameAddress
		})
	}
	if exists() && lb.kind == Network {
		return refuse(http.StatusConflict, "NotAuthorizedOrResourceAlreadyExists", "The backend already exists.")
	}
	return c.work("CreateBackend", lb, func() string {
		if exists() {
			return "The backend already exists."
		}
		set["backends"] = append(set.list("backends"), added)
		return ""
	})
}

func (c *Cloud) removeBackend(r *request, lb *resource) *answer {
	set := lb.At("backendSets").At(r.PathValue("set"))
	named := func(backend any) bool { return asDoc(backend)["name"] == r.PathValue("name") }
	if !slices.ContainsFunc(set.list("backends"), named) {
		return unseen()
	}
	return c.work("DeleteBackend", lb, func() string {
		set["backends"] = slices.DeleteFunc(set.list("backends"), named)
		return ""
	})
}
