package vcenter

import (
	"image"
	"image/color"
	"image/draw"
	"image/png"
	"net/http"
	"slices"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

// serveScreen answers GET /screen?id=<VM>, which govmomi's cli/vm/console.go calls in its SOAP session, and only for a VM
// that is on. vSphere's list of privileges gives a VM's screen to VirtualMachine.Interact.ConsoleInteract. VMware does
// not publish the statuses of the refusals, so these are HTTP's usual ones.
func (v *VCenter) serveScreen(w http.ResponseWriter, r *http.Request) {
	v.calls["Screen"]++
	cookie, err := r.Cookie(soap.SessionCookieName)
	if err != nil || v.soap[cookie.Value] == nil {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	ref := moref{Type: "VirtualMachine", Value: r.URL.Query().Get("id")}
	vm, exists := v.objects.Get(ref).(*simulator.VirtualMachine)
	switch {
	case !exists:
		w.WriteHeader(http.StatusNotFound)
	case v.isHidden(ref), slices.Contains(v.revoked, "VirtualMachine.Interact.ConsoleInteract"):
		w.WriteHeader(http.StatusForbidden)
	case vm.Runtime.PowerState != types.VirtualMachinePowerStatePoweredOn:
		w.WriteHeader(http.StatusConflict)
	default:
		w.Header().Set("Content-Type", "image/png")
		_ = png.Encode(w, textScreen()) // The answer is in memory, so writing cannot fail.
	}
}

// textScreen is an empty VGA text screen with its cursor.
func textScreen() image.Image {
	screen := image.NewPaletted(image.Rect(0, 0, 720, 400), color.Palette{color.Black, color.White})
	draw.Draw(screen, image.Rect(0, 13, 9, 15), image.White, image.Point{}, draw.Src)
	return screen
}
