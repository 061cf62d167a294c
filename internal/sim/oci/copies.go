package oci

// This file has what an administrator does to copy resources and to edit their tags. None of it counts as a call.

// Get returns a copy of a resource, also of one that has ended, or nil.
func (c *Cloud) Get(id string) (doc Doc) {
	c.locked(func() {
		if r := c.byID[id]; r != nil {
			doc = r.clone()
		}
	})
	return doc
}

// Copy makes a resource like a VCN or a load balancer, with its name and tags, as Resource Manager does from an
// exported stack. It returns the new id. The copy uses none of the original's parts, and has no backends.
func (c *Cloud) Copy(id string) (copyID string) {
	c.locked(func() {
		original := c.byID[id]
		doc := original.clone().pick("compartmentId", "displayName", "freeformTags", "definedTags", "cidrBlock", "cidrBlocks", "isPrivate", "shapeName")
		state := "AVAILABLE"
		if original.kind == Network || original.kind == Classic {
			state = "ACTIVE"
			doc["ipAddresses"] = []any{Doc{"ipAddress": "203.0.113.251", "isPublic": true}}
		}
		added := c.add(original.kind, state, doc)
		added.seeded, copyID = true, added.id()
	})
	return copyID
}

// Tags returns a resource's free-form tags.
func (c *Cloud) Tags(id string) map[string]string {
	return freeformTags(c.Get(id))
}

func freeformTags(doc Doc) map[string]string {
	tags, stored := map[string]string{}, doc.At("freeformTags")
	for key := range stored {
		tags[key] = stored.Text(key)
	}
	return tags
}

// EditTags lets edit change a resource's free-form tags, in one step that moves its etag. edit must not call the Cloud.
func (c *Cloud) EditTags(id string, edit func(tags map[string]string)) {
	c.locked(func() {
		r := c.byID[id]
		tags := freeformTags(r.Doc)
		edit(tags)
		edited := Doc{}
		for key, value := range tags {
			edited[key] = value
		}
		r.set("freeformTags", edited)
	})
}
