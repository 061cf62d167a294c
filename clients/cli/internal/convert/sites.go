package convert

import (
	"cmp"
	"fmt"
	"strings"
)

// site is where an old object's machines are made.
type site struct {
	// secret has the credentials, if that is in the object's own namespace. Otherwise the workers need a site called name.
	secret, name string
	// block has what both kinds of site have. credentials has the rest of the workers' one.
	block, credentials tree
	// tenants are an identity's, if it says who may use it.
	tenants []string
}

func newSite(name string) site { return site{name: name, block: newTree(), credentials: newTree()} }

// namedSite is one that the user must add to the workers' config.
type namedSite struct {
	name, wanted, settings string
	config                 tree
}

// setSite writes spec.site.
func (j *job) setSite(s site) {
	backend := j.source.provider.backend
	if s.secret != "" && j.Site == "" {
		j.spec.setText("site.secretName", s.secret)
		j.spec.set("site."+backend, s.block.node)
		return
	}
	s.block.node.Content = append(s.block.node.Content, s.credentials.node.Content...)
	named := j.nameSite(cmp.Or(j.Site, strings.ReplaceAll(s.name, ".", "-")), backend, s.block)
	if len(s.tenants) == 0 {
		s.tenants = []string{cmp.Or(j.source.namespace, "NAMESPACE")}
	}
	for _, tenant := range s.tenants {
		named.config.addOnce("tenants", tenant)
	}
	j.spec.setText("site.name", named.name)
}

// nameSite numbers a name that an unlike site already has.
func (j *job) nameSite(wanted, backend string, block tree) *namedSite {
	settings, _ := encode(block.node) // It was parsed, or made here.
	namesakes := 0
	for _, known := range j.sites {
		if known.wanted != wanted {
			continue
		}
		if known.settings == settings {
			return known
		}
		if namesakes++; j.Site != "" {
			j.source.lose("its site is not that of an earlier object, and --site names only one")
			return known
		}
	}
	named := &namedSite{name: wanted, wanted: wanted, settings: settings, config: newTree()}
	if namesakes > 0 {
		named.name = fmt.Sprint(wanted, "-", namesakes+1)
	}
	named.config.set(backend, block.node)
	j.sites = append(j.sites, named)
	j.source.note("the workers need a site %q; the output's last comment has it", named.name)
	return named
}

// setScope also has the workers' site list the scope.
func (j *job) setScope(scope field) {
	j.spec.copy("scope", scope)
	name := j.spec.get("site.name").peek()
	if name == "" && j.cluster != nil && j.cluster.output != nil {
		name = tree{j.cluster.output}.get(j.cluster.specPath() + ".site.name").peek()
	}
	for _, named := range j.sites {
		if named.name == name && scope.has() {
			named.config.addOnce("scopes", scope.peek())
		}
	}
}

func (t tree) addOnce(path, value string) {
	for _, item := range t.get(path).items() {
		if item.peek() == value {
			return
		}
	}
	t.add(path, text(value))
}

// siteAdvice is a comment, since the workers' config is one file that the user already has.
func (r *run) siteAdvice() (string, error) {
	if len(r.sites) == 0 {
		return "", nil
	}
	config := newTree()
	for _, named := range r.sites {
		config.at("sites").put(named.name, named.config.node)
	}
	encoded, err := encode(config.node)
	advice := "# The workers' config needs this, with your own files and names for those in capitals:\n"
	for line := range strings.Lines(encoded) {
		advice += "#   " + line
	}
	return advice, err
}
