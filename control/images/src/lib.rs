//! Root images and guest kernels, built once and cached.
