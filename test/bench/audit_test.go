package bench

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// auditLog is the API server's own record of Lathe's requests.
type auditLog struct {
	t         testing.TB
	dir, path string
}

func newAuditLog(t testing.TB) auditLog {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "policy"), []byte(`apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived, ResponseStarted]
rules: [{level: Metadata, users: [controller, worker, workload]}]
`), 0o600))
	return auditLog{t, dir, filepath.Join(dir, "log")}
}

func (a auditLog) flags() []string {
	return []string{"audit-policy-file=" + filepath.Join(a.dir, "policy"), "audit-log-path=" + a.path, "audit-log-maxsize=10000"}
}

// requests counts by verb and resource all but watches and leases. Cluster API shares the workload cluster's user.
func (a auditLog) requests() map[string]int {
	text, err := os.ReadFile(a.path)
	require.NoError(a.t, err)
	counts := map[string]int{}
	for line := range bytes.Lines(text[:bytes.LastIndexByte(text, '\n')+1]) {
		var event struct {
			Verb, UserAgent string
			User            struct{ Username string }
			ObjectRef       struct{ Resource, Subresource string }
		}
		require.NoError(a.t, json.Unmarshal(line, &event))
		ours := event.User.Username != "workload" || strings.HasPrefix(event.UserAgent, "lathe")
		if ours && event.Verb != "watch" && event.ObjectRef.Resource != "leases" {
			counts[strings.TrimSpace(event.Verb+" "+event.ObjectRef.Resource+" "+event.ObjectRef.Subresource)]++
		}
	}
	return counts
}
