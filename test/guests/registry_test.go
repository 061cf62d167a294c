//go:build guests

package guests

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"runtime"
	"time"

	"github.com/stretchr/testify/require"
)

// registry serves one image, with the tag 1, as the OCI distribution spec says. The image has busybox, and a file /origin
// with the repository's name, so no guest has its layer beforehand.
func (l *lab) registry(repository string) http.Handler {
	routes := http.NewServeMux()
	serve := func(path, mediaType string, content []byte) {
		routes.HandleFunc("GET /v2/"+repository+"/"+path, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", mediaType)
			w.Header().Set("Docker-Content-Digest", digest(content))
			http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
		})
	}
	// addBlob returns the blob's descriptor.
	addBlob := func(mediaType string, content []byte) string {
		serve("blobs/"+digest(content), mediaType, content)
		return fmt.Sprintf(`{"mediaType": %q, "digest": %q, "size": %d}`, mediaType, digest(content), len(content))
	}

	busybox, err := os.ReadFile(l.tool("guest/debian/bin/busybox"))
	require.NoError(l, err)
	layer := l.tar(map[string][]byte{"busybox": busybox, "origin": []byte(repository)})
	config := fmt.Sprintf(`{"os": "linux", "architecture": %q, "rootfs": {"type": "layers", "diff_ids": [%q]}}`, runtime.GOARCH, digest(layer))
	const manifestType = "application/vnd.oci.image.manifest.v1+json"
	manifest := fmt.Appendf(nil, `{"schemaVersion": 2, "mediaType": %q, "config": %s, "layers": [%s]}`,
		manifestType,
		addBlob("application/vnd.oci.image.config.v1+json", []byte(config)),
		addBlob("application/vnd.oci.image.layer.v1.tar", layer),
	)
	serve("manifests/1", manifestType, manifest)
	serve("manifests/"+digest(manifest), manifestType, manifest)
	return routes
}

func digest(content []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(content)) }

func (l *lab) tar(files map[string][]byte) []byte {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for name, content := range files {
		require.NoError(l, writer.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))}))
		_, err := writer.Write(content)
		require.NoError(l, err)
	}
	require.NoError(l, writer.Close())
	return archive.Bytes()
}
