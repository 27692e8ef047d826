"""What makes a function a certificate, as questions that the engines and the checker take."""
