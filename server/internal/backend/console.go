package backend

// MaxScreenshotBytes keeps an answer under the 4 MiB that gRPC clients accept by default.
const MaxScreenshotBytes = 3 << 20

// Console is a machine's log or screenshot. Either can hold secrets, so neither appears in a log or an error.
type Console struct {
	Log []byte
	// Truncated means that the platform had more before Log.
	Truncated bool
	// Screenshot is a PNG image of at most MaxScreenshotBytes. It is nil if there is a log, even an empty one.
	Screenshot []byte
}
