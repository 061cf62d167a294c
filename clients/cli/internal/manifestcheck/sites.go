package manifestcheck

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/addresses"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// place is a site and scope, as the file gives them.
type place struct {
	site           infrav1.Site
	scope, backend string
	// holder is the object whose namespace the calls are made for.
	holder *object
	// field is where the site is written.
	field string
}

// tenantOf returns the tenant of the calls for an object. It is empty if nothing names one.
func (c *checker) tenantOf(holder *object) string { return cmp.Or(c.Tenant, holder.GetNamespace()) }

// ask makes one Validate call. It returns nil if there is no answer, and reports why.
func (c *checker) ask(ctx context.Context, at place, request func(target.Target) *lathev1.ValidateRequest) *lathev1.ValidateResponse {
	if (at.site.Name == "") == (at.site.SecretName == "") {
		c.fail(schemaCheck, at.field, schemaAdvice, "needs exactly one of name and secretName")
		return nil
	}
	id := manifest.Digest([]string{manifest.Digest(at.site), at.scope, c.tenantOf(at.holder)})
	if c.failedSites[id] {
		return nil
	}
	var response *lathev1.ValidateResponse
	where, err := c.resolve(ctx, at)
	if err == nil {
		response, err = c.Validate(ctx, request(where))
	}
	if err != nil {
		c.failedSites[id] = true
		c.report.Unasked = append(c.report.Unasked, SiteError{Field: at.field, Err: err})
		return nil
	}
	return response
}

// dropAddressFindings is for an answer about what checkAddresses has covered, with all of the file in view. response may
// be nil.
func dropAddressFindings(response *lathev1.ValidateResponse) {
	if response != nil {
		response.Findings = slices.DeleteFunc(response.Findings, func(f *lathev1.Finding) bool { return f.GetCheck() == addresses.Check })
	}
}

// resolve returns what the controller puts in its calls for a place. A site's Secret is the one in the file, or else
// the one in the management cluster.
func (c *checker) resolve(ctx context.Context, at place) (target.Target, error) {
	where := target.Target{Site: at.site.Name, Scope: at.scope, Tenant: c.tenantOf(at.holder)}
	name := at.site.SecretName
	if name == "" {
		return where, nil
	}
	var secret corev1.Secret
	if inFile := c.byKey[key{kind: "Secret", namespace: at.holder.key.namespace, name: name}]; inFile != nil {
		secret.Data = secretData(inFile)
	} else {
		management, err := c.connect()
		if err != nil {
			return where, fmt.Errorf("its Secret %s is not in the file: %w", name, err)
		}
		where.Tenant = cmp.Or(where.Tenant, management.Namespace)
		if err := management.Get(ctx, client.ObjectKey{Namespace: where.Tenant, Name: name}, &secret); err != nil {
			return where, fmt.Errorf("its Secret %s/%s: %w", where.Tenant, name, err)
		}
	}
	var err error
	where.Inline, where.Backend, err = target.Inline(at.site, at.backend, secret.Data)
	if err != nil {
		return where, fmt.Errorf("its Secret %s: %w", name, err)
	}
	return where, nil
}

// secretData returns the data that the API server would store for a Secret. It leaves out a value that is not base64.
func secretData(secret *object) map[string][]byte {
	data := map[string][]byte{}
	encoded, _ := secret.root().at("data").value.(map[string]any)
	for name, value := range encoded {
		if decoded, err := base64.StdEncoding.DecodeString(node{value: value}.text()); err == nil {
			data[name] = decoded
		}
	}
	plain, _ := secret.root().at("stringData").value.(map[string]any)
	for name, value := range plain {
		data[name] = []byte(node{value: value}.text())
	}
	return data
}
