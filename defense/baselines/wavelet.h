#pragma once

#include "model/image/image.h"

/* BayesShrink: soft-thresholds the Haar details of Y, Cb and Cr, for noise of `sigma` levels. */
void wavelet_denoise(Image *image, float sigma);
