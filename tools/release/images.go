package main

import (
	"archive/tar"
	"bytes"
	"encoding/pem"
	"io"
	"os"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// buildImages writes an OCI archive for each program that runs in a pod, with an image for each linux platform.
func buildImages(folder string) error {
	for _, program := range []string{"lathe-server", "lathe-controller"} {
		var images []mutate.IndexAddendum
		for platform := range strings.FieldsSeq(*platforms) {
			arch, linux := strings.CutPrefix(platform, "linux/")
			if !linux {
				continue
			}
			image, err := buildImage(program, arch, programFile(folder, program, platform))
			if err != nil {
				return err
			}
			images = append(images, mutate.IndexAddendum{
				Add:        image,
				Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}},
			})
		}
		if len(images) == 0 {
			return nil
		}
		path := filepath.Join(folder, program+".oci.tar")
		name := *registry + "/" + program + ":" + *version
		if err := archive(path, name, mutate.AppendManifests(empty.Index, images...)); err != nil {
			return err
		}
	}
	return nil
}

// roots returns Mozilla's root CAs as PEM, so that an image does not depend on what the building machine trusts. It leaves
// out the roots that are trusted only with constraints, which PEM cannot express.
func roots() (text []byte) {
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return text
}

// layerTar returns the content of an image's only layer: the program and the root CAs.
func layerTar(program string, binary []byte) ([]byte, error) {
	entries := []struct {
		name string
		mode int64
		data []byte
	}{
		{name: "etc/", mode: 0o755},
		{name: "etc/ssl/", mode: 0o755},
		{name: "etc/ssl/certs/", mode: 0o755},
		{name: "etc/ssl/certs/ca-certificates.crt", mode: 0o644, data: roots()},
		{name: program, mode: 0o755, data: binary},
	}
	var content bytes.Buffer
	files := tar.NewWriter(&content)
	for _, entry := range entries {
		if err := files.WriteHeader(&tar.Header{Name: entry.name, Mode: entry.mode, Size: int64(len(entry.data))}); err != nil {
			return nil, err
		}
		if _, err := files.Write(entry.data); err != nil {
			return nil, err
		}
	}
	if err := files.Close(); err != nil {
		return nil, err
	}
	return content.Bytes(), nil
}

func buildImage(program, arch, path string) (v1.Image, error) {
	binary, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	content, err := layerTar(program, binary)
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content)), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	base := mutate.MediaType(empty.Image, types.OCIManifestSchema1)
	base = mutate.ConfigMediaType(base, types.OCIConfigJSON)
	base, err = mutate.ConfigFile(base, &v1.ConfigFile{
		OS:           "linux",
		Architecture: arch,
		RootFS:       v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{"/" + program},
			User:       "65532:65532",
			Labels: map[string]string{
				"org.opencontainers.image.source":  "https://" + module,
				"org.opencontainers.image.version": *version,
			},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

// archive writes a multi-platform image to path, as a tar file in the OCI image layout.
func archive(path, name string, images v1.ImageIndex) error {
	dir, err := os.MkdirTemp("", "lathe-image-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	names := map[string]string{"org.opencontainers.image.ref.name": *version, "io.containerd.image.name": name}
	index := mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: images, Descriptor: v1.Descriptor{Annotations: names}})
	if _, err := layout.Write(dir, index); err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // For the early returns. A second Close is harmless.
	files := tar.NewWriter(file)
	if err := files.AddFS(os.DirFS(dir)); err != nil {
		return err
	}
	if err := files.Close(); err != nil {
		return err
	}
	return file.Close()
}
