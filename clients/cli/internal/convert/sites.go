package convert

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// site is where an old object's machines are made.
type site struct {
	// secret names a Secret with the credentials in the object's own namespace, if there is one.
	secret string
	// name is for the site in the config of Lathe's workers, which is needed when there is no such Secret.
	name string
	// block has the settings that are the same for a site with a Secret and a site in the config.
	block tree
	// credentials has the settings that only a site in the config needs.
	credentials tree
	// tenants are the namespaces that the old identity allows, if it lists any.
	tenants []string
}

func newSite(name string) site { return site{name: name, block: newTree(), credentials: newTree()} }

// namedSite is a site that the user must add to the config of Lathe's workers.
type namedSite struct {
	// name is wanted, with a number after it if a different site has that name already.
	name, wanted string
	// settings is the site's block as YAML, by which sites are compared.
	settings string
	config   tree
}

// setSite writes spec.site.
func (c *conversion) setSite(s site) {
	backend := c.source.provider.backend
	if s.secret != "" && c.Site == "" {
		c.spec.setText("site.secretName", s.secret)
		c.spec.set("site."+backend, s.block.node)
		return
	}
	s.block.node.Content = append(s.block.node.Content, s.credentials.node.Content...)
	named := c.nameSite(cmp.Or(c.Site, strings.ReplaceAll(s.name, ".", "-")), backend, s.block)
	if len(s.tenants) == 0 {
		s.tenants = []string{cmp.Or(c.source.namespace, "NAMESPACE")}
	}
	for _, tenant := range s.tenants {
		named.config.addOnce("tenants", tenant)
	}
	c.spec.setText("site.name", named.name)
}

// nameSite returns the named site with these settings, and adds it if it is new.
func (c *conversion) nameSite(wanted, backend string, block tree) *namedSite {
	settings, _ := encode(block.node) // A node that was parsed or built here always encodes.
	sameName := 0
	for _, known := range c.sitesByWanted[wanted] {
		if known.settings == settings {
			return known
		}
		sameName++
		if c.Site != "" {
			c.source.reportLoss("its site is not that of an earlier object, and --site names only one")
			return known
		}
	}
	named := &namedSite{name: wanted, wanted: wanted, settings: settings, config: newTree()}
	if sameName > 0 {
		named.name = fmt.Sprint(wanted, "-", sameName+1)
	}
	named.config.set(backend, block.node)
	c.sites = append(c.sites, named)
	c.sitesByName[named.name] = append(c.sitesByName[named.name], named)
	c.sitesByWanted[wanted] = append(c.sitesByWanted[wanted], named)
	c.source.addNote("the workers need a site %q; the output's last comment has it", named.name)
	return named
}

// setScope writes spec.scope, and adds the scope to those that the object's named site allows.
func (c *conversion) setScope(scope field) {
	c.spec.copy("scope", scope)
	name := c.spec.get("site.name").peek()
	if name == "" && c.cluster != nil && c.cluster.output != nil {
		name = tree{node: c.cluster.output}.get(c.cluster.specPath() + ".site.name").peek()
	}
	for _, named := range c.sitesByName[name] {
		if scope.hasValue() {
			named.config.addOnce("scopes", scope.peek())
		}
	}
}

func (t tree) addOnce(path, value string) {
	list := t.get(path).node
	isValue := func(item *yaml.Node) bool { return item.Value == value }
	if list == nil || !slices.ContainsFunc(list.Content, isValue) {
		t.add(path, text(value))
	}
}

// sitesComment returns the named sites as a YAML comment, which the user merges into the config of Lathe's workers.
func (cv *converter) sitesComment() (string, error) {
	if len(cv.sites) == 0 {
		return "", nil
	}
	config := newTree()
	var pairs []*yaml.Node
	for _, named := range cv.sites {
		pairs = append(pairs, text(named.name), named.config.node)
	}
	config.putAll("sites", pairs)
	encoded, err := encode(config.node)
	var advice strings.Builder
	advice.WriteString("# The workers' config needs this, with your own files and names for those in capitals:\n")
	for line := range strings.Lines(encoded) {
		advice.WriteString("#   " + line)
	}
	return advice.String(), err
}
