package oci

import (
	"bytes"
	"cmp"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// resource is anything with an OCID.
type resource struct {
	Doc
	kind    string
	version int
	// seeded keeps a resource out of Leftovers. It was there when the simulator started, or is part of a live instance.
	seeded bool
	// unlisted keeps it out of lists, as OCI's eventual consistency does with a new resource.
	unlisted bool
	// listedAs, if set, is the earlier version that lists show.
	listedAs *resource
	// content is what a console capture holds.
	content []byte
}

func (r *resource) id() string    { return r.Text("id") }
func (r *resource) state() string { return r.Text("lifecycleState") }

func (r *resource) set(key string, value any) {
	r.Doc[key] = value
	r.version++
}

func (r *resource) live() bool {
	return !slices.Contains([]string{"TERMINATED", "DELETED", "DETACHED"}, r.state())
}

func (r *resource) answer() *answer {
	return &answer{status: http.StatusOK, body: r.Doc, headers: map[string]string{"etag": strconv.Itoa(r.version)}}
}

// add stores a new resource in a collection, such as "instances".
func (c *Cloud) add(kind, state string, doc Doc) *resource {
	doc["id"], doc["timeCreated"] = newID(strings.ToLower(strings.TrimSuffix(kind, "s"))), c.now()
	if state != "" {
		doc["lifecycleState"] = state
	}
	r := &resource{Doc: doc, kind: kind}
	c.resources[kind], c.byID[r.id()] = append(c.resources[kind], r), r
	return r
}

func (c *Cloud) forget(r *resource) {
	c.resources[r.kind] = slices.DeleteFunc(c.resources[r.kind], func(other *resource) bool { return other == r })
	delete(c.byID, r.id())
}

// get returns nil unless there is a resource of that kind.
func (c *Cloud) get(kind, id string) *resource {
	if r := c.byID[id]; r != nil && r.kind == kind {
		return r
	}
	return nil
}

// where returns the resources of a kind that have a value in a field.
func (c *Cloud) where(kind, key, value string) (matches []*resource) {
	for _, r := range c.resources[kind] {
		if r.Text(key) == value {
			matches = append(matches, r)
		}
	}
	return matches
}

// on serves an operation on the resource that the path's {id} names.
func (c *Cloud) on(kind string, serve func(*request, *resource) *answer) func(*request) *answer {
	return func(r *request) *answer {
		target := c.get(kind, r.PathValue("id"))
		if target == nil {
			return unseen()
		}
		if etag := r.Header.Get("if-match"); etag != "" && etag != strconv.Itoa(target.version) {
			return refuse(http.StatusPreconditionFailed, "NoEtagMatch", "The resource has been modified.")
		}
		return serve(r, target)
	}
}

func (c *Cloud) reading(kind string) func(*request) *answer {
	return c.on(kind, func(_ *request, target *resource) *answer { return target.answer() })
}

func (c *Cloud) hasCompartment(id string) bool {
	return id == c.Compartment || id == c.OtherCompartment || id == Tenancy
}

// listing serves a list. The first filter is required, and any other parameter is refused.
func (c *Cloud) listing(kind string, filters ...string) func(*request) *answer {
	return func(r *request) *answer {
		query := r.URL.Query()
		for name := range query {
			if name != "page" && name != "limit" && !slices.Contains(filters, name) {
				return invalid("this simulator has no filter %s", name)
			}
		}
		if !query.Has(filters[0]) {
			return refuse(http.StatusBadRequest, "MissingParameter", "%s is required", filters[0])
		}
		if query.Has("compartmentId") && !c.hasCompartment(query.Get("compartmentId")) {
			return unseen()
		}
		var items []Doc
		isStale := false
		// Newest first, as OCI's default is.
		for _, current := range slices.Backward(c.resources[kind]) {
			one := cmp.Or(current.listedAs, current)
			excludes := func(filter string) bool {
				// Platform images are in no compartment, and are listed in all.
				if kind == "images" && one.Text(filter) == "" {
					return false
				}
				return query.Has(filter) && one.Text(filter) != query.Get(filter)
			}
			if slices.ContainsFunc(filters, excludes) {
				continue
			}
			isStale = isStale || current.unlisted || one.version != current.version
			if !current.unlisted {
				items = append(items, one.Doc)
			}
		}
		if isStale {
			c.staleLists++
		}
		return c.page(r, items)
	}
}

func (c *Cloud) page(r *request, items []Doc) *answer {
	query, size := r.URL.Query(), cmp.Or(c.options.PageSize, 100)
	if limit, err := strconv.Atoi(query.Get("limit")); err == nil {
		if limit < 1 || limit > 1000 {
			return invalid("limit must be from 1 to 1000")
		}
		size = min(size, limit)
	}
	position, full := strings.CutSuffix(query.Get("page"), "+")
	start, _ := strconv.Atoi(position) // The first page has none.
	start = max(0, min(start, len(items)))
	end, next := min(start+size, len(items)), ""
	if c.options.EmptyPages && !full {
		end, next = start, strconv.Itoa(start)+"+"
	} else if end < len(items) {
		next = strconv.Itoa(end)
	}
	result := &answer{status: http.StatusOK, body: append([]Doc{}, items[start:end]...)}
	if next != "" {
		result.headers = map[string]string{"opc-next-page": next}
	}
	return result
}

// wrapped serves a list in the form that the network load balancer's API has.
func wrapped(serve func(*request) *answer) func(*request) *answer {
	return func(r *request) *answer {
		result := serve(r)
		if !result.failed() {
			result.body = Doc{"items": result.body}
		}
		return result
	}
}

// token is what a retry token was used for.
type token struct {
	body []byte
	// made and first are the resource and the answer of the first request with the token that succeeded, or nil.
	made  *resource
	first *answer
	spent bool
}

// once wraps the handler of a create operation, so that a request with a known opc-retry-token makes nothing new.
func (c *Cloud) once(serve func(*request) (*resource, *answer)) func(*request) *answer {
	return func(r *request) *answer {
		name, unsure := r.Header.Get("opc-retry-token"), c.options.Unverified
		if unsure.TokensPerSigner && name != "" {
			name += " " + r.signatureParameters()["keyId"]
		}
		switch t := c.tokens[name]; {
		case t == nil:
		case t.spent, t.made != nil && !t.made.live() && !unsure.TokenOutlivesInstance:
			return refuse(http.StatusConflict, "InvalidatedRetryToken", "The provided retry token was used in an earlier request, and has been invalidated.")
		case !bytes.Equal(t.body, r.raw) && unsure.MismatchIs400:
			return invalid("The retry token was used with another request.")
		case !bytes.Equal(t.body, r.raw):
			return conflict("The request conflicts with an earlier one.")
		case t.made != nil && (unsure.ReplayShowsOriginal || t.first.body == nil):
			return t.first
		case t.made != nil:
			return t.made.answer()
		}
		made, result := serve(r)
		switch {
		case name == "":
		case !result.failed():
			c.tokens[name] = &token{body: r.raw, made: made, first: result.freeze()}
		case unsure.FailureBindsToken || unsure.FailureSpendsToken:
			c.tokens[name] = &token{body: r.raw, spent: unsure.FailureSpendsToken}
		}
		return result
	}
}

var tagKey = regexp.MustCompile(`^[!-\-/-~]{1,100}$`)

func checkTags(doc Doc) *answer {
	free, seen := doc.At("freeformTags"), map[string]bool{}
	if len(free) > 10 || free.size()+doc.At("definedTags").size() > 5<<10 {
		return invalid("Too many tags, or too large.")
	}
	for key := range free {
		if !tagKey.MatchString(key) || seen[strings.ToLower(key)] || len([]rune(free.Text(key))) > 256 {
			return invalid("Invalid tag %s.", key)
		}
		seen[strings.ToLower(key)] = true
	}
	return nil
}

// require refuses a body that lacks a field, or whose compartment or tags are wrong.
func (c *Cloud) require(body Doc, fields ...string) *answer {
	for _, field := range fields {
		if body[field] == nil {
			return refuse(http.StatusBadRequest, "MissingParameter", "%s is required", field)
		}
	}
	if body["compartmentId"] != nil && !c.hasCompartment(body.Text("compartmentId")) {
		return unseen()
	}
	return checkTags(body)
}

// related returns the live resource that a body names, or the refusal.
func (c *Cloud) related(kind, id string) (*resource, *answer) {
	switch r := c.get(kind, id); {
	case r != nil && r.live():
		return r, nil
	case c.options.MissingIs404:
		return nil, unseen()
	}
	return nil, refuse(http.StatusBadRequest, "RelatedResourceNotAuthorizedOrNotFound", "%s was not found or is not authorized.", id)
}
