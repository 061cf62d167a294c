package controller

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/pflag"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/cluster-api-lathe/lathe/clients"
	"github.com/cluster-api-lathe/lathe/controller/internal/workers"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// poolFlags say where the workers are.
type poolFlags struct {
	usual             string
	byBackend, bySite []string
	tlsDir            string
	tlsDirs           map[string]string
}

func (f *poolFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.usual, "workers", "127.0.0.1:7443", "the workers' `address`, or several with commas")
	flags.StringArrayVar(&f.byBackend, "backend-workers", nil, "`BACKEND=ADDRESS` of a backend's own pool; may be repeated")
	flags.StringArrayVar(&f.bySite, "site-workers", nil, "`SITE=ADDRESS` of a site's own pool; may be repeated")
	flags.StringVar(&f.tlsDir, "tls-dir", "", "`directory` with the tls.crt, tls.key and ca.crt for calling workers (default: plaintext, on loopback)")
	flags.StringToStringVar(&f.tlsDirs, "pool-tls-dir", nil, "`NAME=DIRECTORY` in place of --tls-dir for a backend's or site's own pool; may be repeated")
}

func (f *poolFlags) open() (pools workers.Pools, err error) {
	// The reconcilers repeat calls themselves, since they must know of each that went unanswered.
	dial := func(name, address string) (*clients.Client, error) {
		return clients.New(address, clients.WithMaxAttempts(1), clients.WithTLSDir(cmp.Or(f.tlsDirs[name], f.tlsDir)))
	}
	if pools.Default, err = dial("", f.usual); err != nil {
		return pools, fmt.Errorf("--workers: %w", err)
	}
	var errs [2]error
	pools.ByBackend, errs[0] = openEach("--backend-workers", f.byBackend, dial)
	pools.BySite, errs[1] = openEach("--site-workers", f.bySite, dial)
	err = errors.Join(errs[:]...)
	for backend := range pools.ByBackend {
		if (&lathev1.InlineSite{}).ProtoReflect().Descriptor().Fields().ByName(protoreflect.Name(backend)) == nil {
			err = errors.Join(err, fmt.Errorf("--backend-workers: there is no backend %q", backend))
		}
	}
	for name := range f.tlsDirs {
		if pools.ByBackend[name] == nil && pools.BySite[name] == nil {
			err = errors.Join(err, fmt.Errorf("--pool-tls-dir: no pool is called %q", name))
		}
	}
	if err != nil {
		err = errors.Join(err, pools.Close())
	}
	return pools, err
}

func openEach(flag string, pairs []string, dial func(name, address string) (*clients.Client, error)) (map[string]*clients.Client, error) {
	pools := map[string]*clients.Client{}
	for _, pair := range pairs {
		name, address, found := strings.Cut(pair, "=")
		if !found || name == "" || pools[name] != nil {
			return pools, fmt.Errorf("%s: %q must be NAME=ADDRESS, and each name given once", flag, pair)
		}
		pool, err := dial(name, address)
		if err != nil {
			return pools, fmt.Errorf("%s: %w", flag, err)
		}
		pools[name] = pool
	}
	return pools, nil
}
