package oci

import (
	"net/http"
	"slices"
	"strings"
)

// This file has the rules that a tenancy's administrator sets: IAM policies and tag defaults.

// verbs are in order. Each allows all that the earlier ones do.
var verbs = []string{"inspect", "read", "use", "manage"}

// checkGovernance refuses a call that Options.Policy does not allow, or that lacks Options.RequiredTag.
func (c *Cloud) checkGovernance(operation string, r *request) *answer {
	if c.options.Policy != nil {
		for _, needed := range statementsFor(operation, r) {
			if !grants(c.options.Policy, needed) {
				c.forbidden = append(c.forbidden, operation+" needs "+needed)
				return unseen()
			}
		}
	}
	return c.checkRequiredTag(operation, r.body)
}

// Forbidden describes the calls so far that Options.Policy did not allow.
func (c *Cloud) Forbidden() (calls []string) {
	c.locked(func() { calls = slices.Clone(c.forbidden) })
	return calls
}

func grants(policy []string, needed string) bool {
	neededVerb, neededType, _ := strings.Cut(needed, " ")
	return slices.ContainsFunc(policy, func(statement string) bool {
		verb, resourceType, _ := strings.Cut(statement, " ")
		return resourceType == neededType && slices.Index(verbs, verb) >= slices.Index(verbs, neededVerb)
	})
}

// statementsFor returns the weakest statements that allow a call, in terms of the aggregate resource types. They follow
// Oracle's policy reference for the core services, IAM and both kinds of load balancer.
func statementsFor(operation string, r *request) []string {
	var needed []string
	switch path := r.URL.Path; {
	case strings.HasPrefix(path, networkAPI):
		needed = balancerStatements("network-load-balancers", operation, r.Method)
	case strings.HasPrefix(path, classicAPI):
		needed = balancerStatements("load-balancers", operation, r.Method)
	default:
		needed = coreStatements(operation, r)
	}
	if len(definedTagsOf(operation, r.body)) > 0 {
		needed = append(needed, "use tag-namespaces")
	}
	return needed
}

func balancerStatements(resourceType, operation, method string) []string {
	changesBackend := strings.HasSuffix(operation, "Backend")
	switch {
	case strings.HasSuffix(operation, "LoadBalancers"):
		return []string{"inspect " + resourceType}
	case method == http.MethodGet:
		return []string{"read " + resourceType}
	case changesBackend && resourceType == "load-balancers":
		return []string{"use " + resourceType}
	// https://docs.oracle.com/en-us/iaas/Content/Identity/policyreference/nlbpolicyreference.htm lists these two under
	// manage in its table of verbs, and with a permission that use has in its table of operations. This is the stricter.
	case changesBackend:
		return []string{"manage " + resourceType}
	default:
		return []string{"manage " + resourceType, "use virtual-network-family"}
	}
}

func coreStatements(operation string, r *request) []string {
	switch operation {
	case "ListServices":
		return nil
	case "ListAvailabilityDomains":
		return []string{"inspect compartments"}
	case "ListWorkRequests":
		return []string{"inspect work-requests"}
	case "LaunchInstance":
		return launchStatements(r.body)
	case "TerminateInstance", "AttachVnic":
		return []string{"manage instance-family", "use virtual-network-family"}
	case "ListInstances", "GetInstance", "GetConsoleHistoryContent":
		return []string{"read instance-family"}
	case "ListVolumeAttachments":
		return []string{"inspect instance-family", "inspect volume-family"}
	}
	verb := "manage"
	switch {
	case r.Method == http.MethodGet:
		verb = "inspect"
	case r.Method == http.MethodPut, operation == "InstanceAction":
		verb = "use"
	}
	collection, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, coreAPI), "/")
	switch {
	// A work request is open to those who may do what started it, which here is a launch.
	case collection == "workRequests":
		return []string{"manage instance-family"}
	case collection == "volumes", collection == "bootVolumes":
		return []string{verb + " volume-family"}
	case networkKinds[collection] != nil, slices.Contains([]string{"privateIps", "publicIps", "ipv6"}, collection):
		return []string{verb + " virtual-network-family"}
	default:
		return []string{verb + " instance-family"}
	}
}

func launchStatements(body Doc) []string {
	needed := []string{"manage instance-family", "use virtual-network-family"}
	for field, statement := range map[string]string{
		"capacityReservationId":   "use compute-capacity-reservations",
		"computeClusterId":        "use compute-clusters",
		"dedicatedVmHostId":       "use dedicated-vm-hosts",
		"launchVolumeAttachments": "manage volume-family",
	} {
		if body[field] != nil {
			needed = append(needed, statement)
		}
	}
	return needed
}

// definedTagsOf returns the defined tags that a request gives to what it makes or changes.
func definedTagsOf(operation string, body Doc) Doc {
	if operation == "AttachVnic" {
		body = body.At("createVnicDetails")
	}
	return body.At("definedTags")
}

// checkRequiredTag blocks a creation that has no value for a required tag default (the SDK's identity.TagDefault). What
// a launch makes along with an instance needs none of its own, since OCI passes a resource's tags on to its secondary
// resources (Oracle's "Tagging Resources" page for Terraform). A VNIC that is attached later is made by its own call.
func (c *Cloud) checkRequiredTag(operation string, body Doc) *answer {
	creates := body["compartmentId"] != nil || operation == "AttachVnic" || operation == "CaptureConsoleHistory"
	if c.options.RequiredTag == "" || !creates {
		return nil
	}
	namespace, key, _ := strings.Cut(c.options.RequiredTag, ".")
	if definedTagsOf(operation, body).At(namespace).Text(key) == "" {
		return invalid("The tag %s is required.", c.options.RequiredTag)
	}
	return nil
}
