package main

import (
	"archive/tar"
	"bytes"
	"encoding/pem"
	"errors"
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
			images = append(images, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}}})
		}
		if len(images) == 0 {
			return nil
		}
		if err := archive(filepath.Join(folder, program+".oci.tar"), *registry+"/"+program+":"+*version, mutate.AppendManifests(empty.Index, images...)); err != nil {
			return err
		}
	}
	return nil
}

// roots are Mozilla's, whatever the building machine trusts. A file cannot say that trust in a root has limits.
func roots() (text []byte) {
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return text
}

func buildImage(program, arch, path string) (v1.Image, error) {
	binary, err := os.ReadFile(path)
	var content bytes.Buffer
	files := tar.NewWriter(&content)
	add := func(name string, mode int64, data []byte) {
		headerErr := files.WriteHeader(&tar.Header{Name: name, Mode: mode, Size: int64(len(data))})
		_, writeErr := files.Write(data)
		err = errors.Join(err, headerErr, writeErr)
	}
	for _, folder := range []string{"etc/", "etc/ssl/", "etc/ssl/certs/"} {
		add(folder, 0o755, nil)
	}
	add("etc/ssl/certs/ca-certificates.crt", 0o644, roots())
	add(program, 0o755, binary)
	if err = errors.Join(err, files.Close()); err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content.Bytes())), nil },
		tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	base, err := mutate.ConfigFile(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON), &v1.ConfigFile{
		OS: "linux", Architecture: arch, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Entrypoint: []string{"/" + program}, User: "65532:65532", Labels: map[string]string{
			"org.opencontainers.image.source": "https://" + module, "org.opencontainers.image.version": *version,
		}},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

func archive(path, name string, images v1.ImageIndex) error {
	dir, err := os.MkdirTemp("", "lathe-image-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	names := map[string]string{"org.opencontainers.image.ref.name": *version, "io.containerd.image.name": name}
	if _, err := layout.Write(dir, mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: images, Descriptor: v1.Descriptor{Annotations: names}})); err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	files := tar.NewWriter(file)
	return errors.Join(files.AddFS(os.DirFS(dir)), files.Close(), file.Close())
}
