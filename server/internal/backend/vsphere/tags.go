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

func (b *builder) resolveTags(ctx context.Context) error {
	for i, name := range b.spec.GetTags() {
		field := fmt.Sprintf("tags[%d]", i)
		if !tagIDPattern.MatchString(name) && !strings.Contains(name, "/") {
			b.refuse(field, "must be a tag's id (urn:vmomi:...) or category/name")
			continue
		}
		id, err := b.inventory.tags.Get(ctx, name, func() (id string, err error) {
			err = b.datacenter.site.withREST(ctx, func(client *rest.Client) (err error) {
				id, err = findTag(ctx, tags.NewManager(client), name)
				return err
			})
			return id, err
		})
		switch {
		case err != nil:
			return fmt.Errorf("looking up tag %q: %w", name, err)
		case id == "":
			b.doubt(field, "tag %q was not found", name)
		case !slices.Contains(b.plan.Tags, id):
			b.plan.Tags = append(b.plan.Tags, id)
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

// attachTags may be repeated: attaching a tag twice changes nothing.
func (s *site) attachTags(ctx context.Context, vm moref, ids []string) error {
	for _, id := range ids {
		err := s.withREST(ctx, func(client *rest.Client) error { return tags.NewManager(client).AttachTag(ctx, id, vm) })
		if err != nil {
			return fmt.Errorf("attaching tag %s to %s: %w", id, vm.Value, err)
		}
	}
	return nil
}
