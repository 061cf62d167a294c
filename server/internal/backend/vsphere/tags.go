package vsphere

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/vmware/govmomi/vapi/rest"
	"github.com/vmware/govmomi/vapi/tags"
)

// tagIDPattern is strict because an id becomes part of a URL's path.
var tagIDPattern = regexp.MustCompile(`^urn:vmomi:[-:A-Za-z0-9]+$`)

// resolveTags returns the ids of the tags in a field.
func (b *builder) resolveTags(ctx context.Context, field string, names []string) (ids []string, err error) {
	for i, name := range names {
		id, err := b.resolveTag(ctx, fmt.Sprintf("%s[%d]", field, i), name)
		if err != nil {
			return nil, err
		}
		if id != "" && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids, nil
}

// resolveTag returns a tag's id. If the name is malformed or unknown, it records a field error and returns "".
func (b *builder) resolveTag(ctx context.Context, field, name string) (string, error) {
	if !tagIDPattern.MatchString(name) && !strings.Contains(name, "/") {
		b.refuse(field, "must be a tag's id (urn:vmomi:...) or category/name")
		return "", nil
	}
	id, err := b.inventory.tags.Get(ctx, name, func() (id string, err error) {
		err = b.datacenter.site.withREST(ctx, func(client *rest.Client) (err error) {
			id, err = findTag(ctx, tags.NewManager(client), name)
			return err
		})
		return id, err
	})
	if err != nil {
		return "", fmt.Errorf("looking up tag %q: %w", name, err)
	}
	if id == "" {
		b.refuseFromInventory(field, "tag %q was not found", name)
	}
	return id, nil
}

func (b *builder) requireTemplateTags(ctx context.Context, from *source) error {
	var attached []string
	if from != nil && len(b.spec.GetRequiredTemplateTags()) > 0 {
		err := b.datacenter.site.withREST(ctx, func(client *rest.Client) (err error) {
			attached, err = tags.NewManager(client).ListAttachedTags(ctx, from.ref)
			return err
		})
		if err != nil {
			return fmt.Errorf("reading the template's tags: %w", err)
		}
	}
	for i, name := range b.spec.GetRequiredTemplateTags() {
		field := fmt.Sprintf("required_template_tags[%d]", i)
		id, err := b.resolveTag(ctx, field, name)
		if err != nil {
			return err
		}
		if id != "" && from != nil && !slices.Contains(attached, id) {
			b.refuseFromInventory(field, "%s lacks tag %q", from.entity.path, name)
		}
	}
	return nil
}

// findTag returns a tag's id, or "" if there is no such tag.
func findTag(ctx context.Context, manager *tags.Manager, name string) (string, error) {
	if tagIDPattern.MatchString(name) {
		_, err := manager.GetTag(ctx, name)
		if hasStatus(err, http.StatusNotFound) {
			return "", nil
		}
		return name, err
	}
	categories, err := manager.ListCategories(ctx)
	if err != nil {
		return "", err
	}
	for _, id := range categories {
		category, err := manager.GetCategory(ctx, id)
		if err != nil {
			return "", err
		}
		// Either name may hold a slash.
		if tagName, ok := strings.CutPrefix(name, category.Name+"/"); ok {
			if id, err := findTagIn(ctx, manager, id, tagName); id != "" || err != nil {
				return id, err
			}
		}
	}
	return "", nil
}

func findTagIn(ctx context.Context, manager *tags.Manager, category, name string) (string, error) {
	ids, err := manager.ListTagsForCategory(ctx, category)
	if err != nil {
		return "", err
	}
	for _, id := range ids {
		tag, err := manager.GetTag(ctx, id)
		if err != nil {
			return "", err
		}
		if tag.Name == name {
			return id, nil
		}
	}
	return "", nil
}

// attachTags attaches tags to a VM. It stops at one that has been deleted, and returns that tag's id.
// It is safe to repeat: attaching a tag twice changes nothing.
func (s *site) attachTags(ctx context.Context, vm moref, ids []string) (deleted string, err error) {
	for _, id := range ids {
		err := s.withREST(ctx, func(client *rest.Client) error {
			manager := tags.NewManager(client)
			err := manager.AttachTag(ctx, id, vm)
			if hasStatus(err, http.StatusNotFound) && isTagDeleted(ctx, manager, id) {
				deleted = id
			}
			return err
		})
		if deleted != "" {
			return deleted, nil
		}
		if err != nil {
			return "", fmt.Errorf("attaching tag %s to %s: %w", id, vm.Value, err)
		}
	}
	return "", nil
}

// isTagDeleted reports whether the tagging service is up and does not know a tag. A 404 alone does not show that,
// since a proxy in front of a service that is down may answer it to everything.
func isTagDeleted(ctx context.Context, manager *tags.Manager, id string) bool {
	_, err := manager.GetTag(ctx, id)
	if !hasStatus(err, http.StatusNotFound) {
		return false
	}
	_, err = manager.ListCategories(ctx)
	return err == nil
}
