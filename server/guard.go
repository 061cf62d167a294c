package server

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/cluster-api-lathe/lathe/internal/pki"
	"github.com/cluster-api-lathe/lathe/server/internal/access"
	"github.com/cluster-api-lathe/lathe/server/internal/rpc"
)

// newGuard returns nil for a worker that serves plaintext.
func newGuard(options Options, address string, log *slog.Logger) (*rpc.Guard, error) {
	fixed := slices.Concat(
		access.Everything(access.Adopt, options.Adopters),
		access.Everything(access.Write, options.Writers),
		access.Everything(access.Read, options.Readers),
	)
	if options.TLSDir == "" {
		if len(fixed) > 0 {
			return nil, errors.New("--adopters, --writers and --readers need --tls-dir, since only a certificate gives a caller a name")
		}
		return nil, requireLoopback(address)
	}
	files, err := pki.Open(options.TLSDir, log)
	if err != nil {
		return nil, fmt.Errorf("--tls-dir: %w", err)
	}
	return &rpc.Guard{Files: files, Fixed: fixed}, nil
}

func expiryMetric(files *pki.Files) prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "lathe_serving_certificate_expiry_timestamp_seconds", Help: "When the certificate that this worker serves expires.",
	}, func() float64 { return float64(files.Certificate().Leaf.NotAfter.Unix()) })
}
