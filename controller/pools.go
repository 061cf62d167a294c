package controller

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/pflag"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/cluster-api-lathe/lathe/clients"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// poolFlags say where the workers are.
type poolFlags struct {
	defaultAddress    string
	byBackend, bySite []string
	tlsDir            string
	tlsDirs           map[string]string
}

func (f *poolFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.defaultAddress, "workers", "127.0.0.1:7443", "the workers' `address`, or several with commas")
	flags.StringArrayVar(&f.byBackend, "backend-workers", nil, "`BACKEND=ADDRESS` of a backend's own pool; may be repeated")
	flags.StringArrayVar(&f.bySite, "site-workers", nil, "`SITE=ADDRESS` of a site's own pool; may be repeated")
	flags.StringVar(&f.tlsDir, "tls-dir", "", "`directory` with the tls.crt, tls.key and ca.crt for calling workers (default: plaintext, on loopback)")
	flags.StringToStringVar(&f.tlsDirs, "pool-tls-dir", nil, "`NAME=DIRECTORY` in place of --tls-dir for a backend's or site's own pool; may be repeated")
}

// open returns a client for each pool of workers.
func (f *poolFlags) open() (sites.Pools, error) {
	defaultPool, err := f.dial("", f.defaultAddress)
	if err != nil {
		return sites.Pools{}, fmt.Errorf("--workers: %w", err)
	}
	pools := sites.Pools{Default: defaultPool}
	if err := f.addDedicatedPools(&pools); err != nil {
		_ = pools.Close() // No call has been made, so closing loses nothing.
		return sites.Pools{}, err
	}
	return pools, nil
}

// addDedicatedPools adds the pools of single backends and sites.
func (f *poolFlags) addDedicatedPools(pools *sites.Pools) (err error) {
	pools.ByBackend, err = f.dialEach("--backend-workers", f.byBackend)
	if err != nil {
		return err
	}
	pools.BySite, err = f.dialEach("--site-workers", f.bySite)
	if err != nil {
		return err
	}
	backends := (&lathev1.InlineSite{}).ProtoReflect().Descriptor().Fields()
	for backend := range pools.ByBackend {
		if backends.ByName(protoreflect.Name(backend)) == nil {
			return fmt.Errorf("--backend-workers: there is no backend %q", backend)
		}
	}
	for name := range f.tlsDirs {
		if pools.ByBackend[name] == nil && pools.BySite[name] == nil {
			return fmt.Errorf("--pool-tls-dir: no pool is called %q", name)
		}
	}
	return nil
}

// dial returns a client that does not retry, because a reconciler must know of each call that went unanswered.
func (f *poolFlags) dial(name, address string) (*clients.Client, error) {
	return clients.New(address, clients.WithMaxAttempts(1), clients.WithTLSDir(cmp.Or(f.tlsDirs[name], f.tlsDir)))
}

// dialEach returns a client for each NAME=ADDRESS of a flag.
func (f *poolFlags) dialEach(flag string, pairs []string) (map[string]*clients.Client, error) {
	pools := map[string]*clients.Client{}
	for _, pair := range pairs {
		name, address, found := strings.Cut(pair, "=")
		if !found || name == "" || pools[name] != nil {
			return pools, fmt.Errorf("%s: %q must be NAME=ADDRESS, and each name given once", flag, pair)
		}
		pool, err := f.dial(name, address)
		if err != nil {
			return pools, fmt.Errorf("%s: %w", flag, err)
		}
		pools[name] = pool
	}
	return pools, nil
}
