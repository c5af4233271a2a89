// Resizing signals, images and volumes.
#pragma once
