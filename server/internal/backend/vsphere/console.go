package vsphere

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image/png"
	"io"
	"net/http"
	"net/url"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

const consolePrivilege = "VirtualMachine.Interact.ConsoleInteract"

// Console returns a screenshot. vSphere keeps a boot log only in a serial port's file, which grows without limit.
func (f *foundVM) Console(ctx context.Context, _ int) (backend.Console, error) {
	if err := f.checkScreen(); err != nil {
		return backend.Console{}, err
	}
	image, err := f.datacenter.site.readScreen(ctx, f.vm.ref)
	if _, wasRefused := errors.AsType[*statusError](err); wasRefused {
		// The VM may have gone off, or the session may have ended. Reading the VM shows the first and repairs the second.
		if err := f.reread(ctx); err != nil {
			return backend.Console{}, err
		}
		if err := f.checkScreen(); err != nil {
			return backend.Console{}, err
		}
		image, err = f.datacenter.site.readScreen(ctx, f.vm.ref)
	}
	switch {
	case hasStatus(err, http.StatusUnauthorized), hasStatus(err, http.StatusForbidden):
		return backend.Console{}, fault.New(fault.BackendForbidden,
			"vCenter refused the screenshot of %s; the site's user needs %s on the VM", f.vm.ref.Value, consolePrivilege)
	case err != nil:
		return backend.Console{}, fmt.Errorf("taking a screenshot of %s: %w", f.vm.ref.Value, classify(ctx, err))
	case len(image) > backend.MaxScreenshotBytes:
		return backend.Console{}, fault.New(fault.ConsoleUnavailable, "the screenshot is larger than %d MiB", backend.MaxScreenshotBytes>>20)
	}
	if _, err := png.DecodeConfig(bytes.NewReader(image)); err != nil {
		return backend.Console{}, fault.New(fault.BackendError, "vCenter's screenshot of %s is not a PNG image", f.vm.ref.Value)
	}
	return backend.Console{Screenshot: image}, nil
}

func (foundClone) Console(context.Context, int) (backend.Console, error) {
	return backend.Console{}, fault.New(fault.ConsoleUnavailable, "the machine has no VM yet")
}

// checkScreen returns why the VM has no screen now.
func (f *foundVM) checkScreen() error {
	switch {
	case !f.vm.reachable():
		return fault.New(fault.ConsoleUnavailable, "vCenter cannot reach the VM, which it reports as %s", f.vm.connection)
	case f.vm.off():
		return fault.New(fault.ConsoleUnavailable, "the VM is off, and vSphere has a screenshot only of one that is on")
	case !f.vm.on():
		return fault.New(fault.ConsoleUnavailable, "the VM is suspended, and vSphere has a screenshot only of one that is on")
	}
	return nil
}

// readScreen returns a VM's screen, cut off one byte past the limit. Unlike CreateScreenshot_Task, this URL leaves no
// file on the datastore.
func (s *site) readScreen(ctx context.Context, vm moref) (image []byte, err error) {
	current, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	address := url.URL{Scheme: s.url.Scheme, Host: s.url.Host, Path: "/screen", RawQuery: url.Values{"id": {vm.Value}}.Encode()}
	err = s.Interceptor.Do(ctx, "Screen", func(ctx context.Context) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
		if err != nil {
			return err
		}
		for _, cookie := range current.login.cookies {
			request.AddCookie(cookie)
		}
		client := http.Client{Transport: statusChecker{s.transport}}
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		defer func() { _ = response.Body.Close() }()
		image, err = io.ReadAll(io.LimitReader(response.Body, backend.MaxScreenshotBytes+1))
		return err
	})
	return image, err
}
