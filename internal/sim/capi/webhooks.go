package capi

import (
	"context"
	"encoding/base64"
	"io/fs"
	"net"
	"os"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/cluster-api-lathe/lathe/internal/manifest"
	"github.com/cluster-api-lathe/lathe/internal/sim/loopback"
)

// Webhooks says where the API server expects a manager's webhooks.
type Webhooks struct {
	Address, Port, CertDir string
}

// InstallWebhooks installs a file's webhook configurations, pointed at a loopback port and with suffix added to their names.
func (m *Management) InstallWebhooks(ctx context.Context, files fs.FS, path, suffix string) (hooks Webhooks, err error) {
	hooks.Address, err = loopback.FreeAddress()
	if err != nil {
		return hooks, err
	}
	_, hooks.Port, _ = net.SplitHostPort(hooks.Address)
	hooks.CertDir, err = os.MkdirTemp(m.Dir, "webhooks-")
	if err != nil {
		return hooks, err
	}
	ca, err := loopback.WriteCertificate(hooks.CertDir)
	if err != nil {
		return hooks, err
	}
	configurations, err := manifest.ReadFile(files, path)
	if err != nil {
		return hooks, err
	}
	for _, configuration := range configurations {
		configuration.SetName(configuration.GetName() + suffix)
		for _, item := range configuration.Object["webhooks"].([]any) {
			hook := item.(map[string]any)
			route, _, _ := unstructured.NestedString(hook, "clientConfig", "service", "path")
			hook["clientConfig"] = map[string]any{"url": "https://" + hooks.Address + route, "caBundle": base64.StdEncoding.EncodeToString(ca)}
		}
		if err := m.Client.Create(ctx, configuration); err != nil {
			return hooks, err
		}
	}
	return hooks, nil
}
