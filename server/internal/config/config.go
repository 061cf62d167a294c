// Package config reads the worker's sites from a file, and again whenever they change.
package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"buf.build/go/protovalidate"

	"github.com/cluster-api-lathe/lathe/internal/protofile"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/config/configpb"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// Config is a checked set of sites.
type Config struct {
	Sites map[string]Site
	// Unserved has the sites that --backends leaves to other workers.
	Unserved map[string]UnservedSite
	// Inline is nil unless requests may carry sites.
	Inline *configpb.InlineSites
	// Clients says who may do what over TLS.
	Clients []*configpb.Client
}

// Site is one configured site.
type Site struct {
	Connection
	Tenants Patterns
	Scopes  Patterns
	Bounds  Bounds
}

// UnservedSite is what a worker knows of a site that it does not serve.
type UnservedSite struct {
	Backend string
	Tenants Patterns
}

// load reads the config at path. read gives the content of that file and of those that it names.
func load(path string, drivers Drivers, read func(string) ([]byte, error)) (*Config, error) {
	data, err := read(path)
	if err != nil {
		return nil, err
	}
	file := &configpb.Config{}
	document, err := protofile.Decode(path, data, file)
	if err != nil {
		return nil, err
	}
	if err := document.Validate(); err != nil {
		return nil, err
	}
	if len(file.GetSites()) == 0 && file.GetInlineSites() == nil {
		return nil, document.Errorf("sites", "is required unless inlineSites is set")
	}
	config, problems := build(file, drivers, func(name string) ([]byte, error) { return read(resolvePath(path, name)) })
	names := document.Names("")
	var errs []error
	for _, problem := range problems {
		errs = append(errs, document.Errorf(problem.Path, "%s", names.Text(problem.Problem)))
	}
	if len(errs) > 0 {
		return nil, errors.Join(errs...)
	}
	return config, nil
}

// Fixed checks a config that came from somewhere other than a file, and never changes.
func Fixed(file *configpb.Config, drivers Drivers) (*Config, error) {
	if err := protovalidate.Validate(file); err != nil {
		return nil, err
	}
	config, problems := build(file, drivers, readFile)
	return config, problems.Err(fault.InvalidRequest)
}

func build(file *configpb.Config, drivers Drivers, read func(string) ([]byte, error)) (*Config, fault.Fields) {
	config := &Config{Sites: map[string]Site{}, Unserved: map[string]UnservedSite{}, Inline: file.GetInlineSites(), Clients: file.GetClients()}
	var problems fault.Fields
	for _, name := range slices.Sorted(maps.Keys(file.GetSites())) {
		site := file.GetSites()[name]
		kind, block := backend.Block(site)
		driver, served := drivers[kind]
		if !served {
			config.Unserved[name] = UnservedSite{Backend: kind, Tenants: site.GetTenants()}
			continue
		}
		path := fmt.Sprintf("sites[%q]", name)
		if len(site.GetScopes()) > 0 && !driver.Capabilities.GetScopes() {
			problems.Add(path+".scopes", "a %s site has no scopes", kind)
		}
		connection, bad := connect(driver, block, backend.Source{ReadFile: read}, site.GetLimits())
		problems = append(problems, bad.Under(path+"."+kind)...)
		bounds, bad := boundsOf(site, driver, connection.Target)
		problems = append(problems, bad.Under(path)...)
		config.Sites[name] = Site{Connection: connection, Tenants: site.GetTenants(), Scopes: site.GetScopes(), Bounds: bounds}
	}
	return config, problems
}
